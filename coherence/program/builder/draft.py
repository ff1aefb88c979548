"""A program while it is written: what it has made so far, and checks of arguments."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from coherence.program import steps
from coherence.program.handles import (
    Descriptor,
    Event,
    Graph,
    Handle,
    Module,
    Request,
    Span,
    Stream,
)
from coherence.program.mistakes import CaseError, call_stack, caller, require, whole_number
from coherence.program.validity import check_parts

MAX_DEVICE = 63
MAX_STEPS = 5000
T = TypeVar("T")
MADE_BY: dict[type, str] = {
    Span: "a buffer from p.alloc()",
    Stream: "a stream from p.stream()",
    Event: "an event from p.record()",
    Request: "a request, as from p.isend(), p.irecv(), p.put() or p.get()",
    Graph: "a graph from `with p.capture(stream) as graph:`",
    Descriptor: "a descriptor from p.descriptor()",
    Handle: "a handle from p.handle()",
    Module: "a module from p.load_module()",
}
_CHECKED: set[type] = set()  # the kinds of step whose parts were found to agree


class Draft:
    def __init__(self) -> None:
        self._steps: list[steps.Step] = []
        self._made: dict[int, object] = {}  # by identity: another program's may be equal
        self._counts: Counter[type] = Counter()
        self._gone: set[object] = set()  # freed buffers, unloaded modules, finished requests
        self._thread = 0
        self._unentered: dict[object, str] = {}  # blocks still without a `with`, and the complaint
        self._diverted: Callable[[steps.Step], None] | None = None  # takes the steps of a block
        self._built = False

    def _add(self, step: steps.Step) -> None:
        # Frozen from here on; a copy of each step would cost a fifth of the time to build.
        vars(step).update(thread=self._thread, stack=call_stack())
        if type(step) not in _CHECKED:
            check_parts(step)
            _CHECKED.add(type(step))
        (self._diverted or self._append)(step)

    def _append(self, step: steps.Step) -> None:
        require(not self._built, "this program is built, and cannot change")
        require(len(self._steps) < MAX_STEPS, f"a program has at most {MAX_STEPS:,} steps")
        vars(step)["key"] = len(self._steps)
        self._steps.append(step)

    def _block(self, verb: str, body: Iterator[T]) -> AbstractContextManager[T]:
        """Refuses a block without `with`: its steps would run as plain ones, and pass."""
        self._unentered[body] = f"{caller()}: write `with p.{verb}():`, and indent its steps"

        @contextmanager
        def entered() -> Iterator[T]:
            del self._unentered[body]
            yield from body

        return entered()

    @contextmanager
    def _diverting(self, verb: str, to: Callable[[steps.Step], None]) -> Iterator[None]:
        require(not self._diverted and not self._thread, f"p.{verb}() cannot be in another block")
        self._diverted = to
        yield
        self._diverted = None

    def _keep(self, thing: T) -> T:
        require(not self._built, "this program is built, and cannot change")
        kind = type(thing)
        if self._counts[kind] == MAX_STEPS:
            raise CaseError.here(f"a program has at most {MAX_STEPS:,} {kind.__name__.lower()}s")
        self._counts[kind] += 1
        self._made[id(thing)] = thing
        return thing

    def _own(self, thing: T, kind: type, strided: bool = False) -> T:
        if not isinstance(thing, kind):
            raise CaseError.here(f"expected {MADE_BY[kind]}, not {thing!r:.60}")
        whole = thing.buffer if isinstance(thing, Span) else thing
        if id(whole) not in self._made:
            raise CaseError.here(f"{thing} belongs to another program")
        if whole in self._gone:
            raise CaseError.here(f"{whole} was already freed, unloaded, destroyed or waited for")
        if isinstance(thing, Span) and thing.block and not strided:
            raise CaseError.here(
                f"{thing} is strided, which only memset, memcpy, bcast and MPI's messages take"
            )
        return thing

    def _optional(self, thing: T | None, kind: type) -> T | None:
        return None if thing is None else self._own(thing, kind)

    def _device(self, device: int) -> int:
        return whole_number(device, 0, MAX_DEVICE, "device")

    def _pair(self, a: Span, b: Span, strided: bool = False) -> tuple[Span, Span]:
        sizes = self._own(a, Span, strided).size, self._own(b, Span, strided).size
        if a.size != b.size:
            raise CaseError.here(f"{a} and {b} must be of one size, not {sizes} bytes")
        if a.overlaps(b):
            raise CaseError.here(f"{a} and {b} overlap; use separate bytes")
        return a, b
