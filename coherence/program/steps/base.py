"""What all kinds of step share: three parts to state, and what follows from them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, MISSING, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from coherence.program import flows
from coherence.program.calls import Call
from coherence.program.content import Content
from coherence.program.effects import BETWEEN_RANKS, Access, Effect, Op
from coherence.program.flows import End, Flow
from coherence.program.handles import Buffer, Event, Request, Stream
from coherence.program.mistakes import CallStack


class Written(NamedTuple):
    """A call of the builder, as a case writes it."""

    method: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    makes: object

    def turning_off(self, **flags: bool) -> "Written":
        """With those that are False, of flags whose default is True."""
        off = {name: False for name, on in flags.items() if not on}
        return self._replace(keywords=self.keywords | off)


def written(method: str, *arguments: object, makes: object = None, **keywords: object) -> Written:
    """Leaves out what is None, 0 or False: those are the builder's defaults."""
    given = {name: value for name, value in keywords.items() if value}
    return Written(method, tuple(each for each in arguments if each is not None), given, makes)


class Step(Content, ABC):
    _: KW_ONLY
    thread: int = 0
    stack: CallStack = field(default=(), compare=False, repr=False)  # the case's lines that made it
    key: int = field(default=-1, compare=False, repr=False)  # finds the step again in a twin

    verb: ClassVar[str]  # the builder's method
    in_threads: ClassVar[bool] = False

    @abstractmethod
    def _effects(self) -> tuple[Effect, ...]:
        """In order; the last is the main one."""

    def _flow(self) -> Flow | None:
        """None if it moves no data. The builder checks that against the effects."""
        return None

    @abstractmethod
    def _call(self) -> Call: ...

    @cached_property
    def effects(self) -> tuple[Effect, ...]:
        return self._effects()

    @cached_property
    def flow(self) -> Flow | None:
        return self._flow()

    @cached_property
    def call(self) -> Call:
        return self._call()

    # What follows from the parts

    @property
    def effect(self) -> Effect:
        return self.effects[-1]

    @property
    def op(self) -> Op:
        return self.effects[-1].op

    @property
    def accesses(self) -> tuple[Access, ...]:
        return tuple(access for effect in self.effects for access in effect.accesses)

    @property
    def buffers(self) -> list[Buffer]:
        """The allocations that it touches."""
        return [access.place for access in self.accesses if isinstance(access.place, Buffer)]

    @property
    def queue(self) -> Stream | None:
        """The stream that the step's work goes into."""
        order = self.effects[-1].order
        return order if isinstance(order, Stream) else None

    @property
    def in_graph(self) -> bool:
        """A node of a graph. The launch in front of it runs it, and its own call is captured."""
        order = self.effects[-1].order
        return isinstance(order, Stream) and order.kind == "graph"

    @property
    def awaits(self) -> list[Request]:
        targets = (effect.target for effect in self.effects if effect.op is Op.MPI_WAIT)
        return [target for target in targets if isinstance(target, Request)]

    @property
    def posts(self) -> Request | None:
        order = self.effects[-1].order
        return order if isinstance(order, Request) else None

    @property
    def uses_mpi(self) -> bool:
        return self.op in BETWEEN_RANKS

    @property
    def end(self) -> End | None:
        for part in flows.parts(self.flow):
            for side in (flows.written(part), flows.read(part)):
                if isinstance(side, End):
                    return side
        return None

    @property
    def parts(self) -> dict[str, Any]:
        values = vars(self)
        return {name: values[name] for name in self.compared()}

    @cached_property
    def handles(self) -> list[Any]:
        """The parts, with those that are tuples spread out."""
        every = self.parts.values()
        return [each for part in every for each in (part if type(part) is tuple else (part,))]

    @cached_property
    def numbered(self) -> list[Stream | Event | Request]:
        """The parts whose numbers depend on the other steps."""
        return [each for each in self.handles if isinstance(each, Stream | Event | Request)]

    def mapped(self, change: Callable[[Any], Any]) -> "Step":
        """With each of its `handles` changed."""
        changes: dict[str, Any] = {
            name: tuple(map(change, part)) if type(part) is tuple else change(part)
            for name, part in self.parts.items()
        }
        return replace(self, **changes)

    # Other modes of the same operation, from which twins and random programs are made

    def on(self, stream: Stream) -> "Step | None":
        """Asynchronous, in that stream."""
        return None

    def posted(self, request: Request) -> "Step | None":
        """Non-blocking."""
        return None

    def with_care(self, careful: bool) -> "Step":
        """For a call that can be misused: its safe form, or the form with the mistake."""
        return self

    def plainer(self) -> Iterator["Step"]:
        """What a failing random program may be shrunk to."""
        return iter(())

    # In words

    @property
    def where(self) -> str:
        return "{}:{}".format(*self.stack[0]) if self.stack else "<unknown>"

    def name(self, api: str) -> str:
        """The call as its user knows it; `api` is "hip" or "cuda"."""
        return self.call.name(api)

    @property
    def shown(self) -> tuple[object, ...]:
        return self.call.handles

    def describe(self, api: str) -> str:
        prefix = f"thread {self.thread}: " if self.thread else ""
        prefix = "in the graph: " if self.in_graph else prefix
        shown = ", ".join(str(each) for each in self.shown if each is not None)
        return f"{prefix}{self.name(api)}({shown})"

    @property
    def written(self) -> Written:
        """By default the builder takes the step's own fields, and the optional ones by name."""
        request, defaults = self.posts, self.compared()
        given = {name: part for name, part in self.parts.items() if part != defaults[name]}
        given.pop("request", None)
        required = tuple(given.pop(name) for name in defaults if defaults[name] is MISSING)
        return Written(f"i{self.verb}" if request else self.verb, required, given, request)


class Movable(Step):
    """Work that any stream can take. The kind declares the field `stream`."""

    def on(self, stream: Stream) -> Step:
        changes: dict[str, Any] = {"stream": stream}
        return replace(self, **changes)


class Postable(Step):
    """An MPI call that has a non-blocking form."""

    request: Request | None = field(default=None, kw_only=True)

    def posted(self, request: Request) -> Step | None:
        return replace(self, request=request)
