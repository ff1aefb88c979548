"""A built program: immutable data with a content hash."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from coherence.program import flows
from coherence.program.content import Content
from coherence.program.effects import FREES, MPI_TRANSFERS, Op
from coherence.program.flows import End
from coherence.program.handles import Buffer, Event, Request, Span, Stream
from coherence.program.steps import Step

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Listing(Content, stored_as="Listing"):
    buffers: tuple[Buffer, ...]
    steps: tuple[Step, ...]

    @classmethod
    def of(cls, buffers: Iterable[Buffer], steps: Iterable[Step]) -> "Listing":
        """Numbers streams, events and requests by first use: equal programs are equal data."""
        seen: dict[type, dict[int, int]] = {Stream: {0: 0}, Event: {0: 0}, Request: {}}

        def canonical(step: Step) -> Step:
            changes: dict[str, Any] = {}
            for name, part in step.numbered:
                known = seen[type(part)]  # 0 stays the null and the per-thread stream
                number = known.setdefault(part.number, len(known))
                if number != part.number:
                    changes[name] = replace(part, number=number)
            return replace(step, **changes) if changes else step

        return cls(tuple(buffers), tuple(map(canonical, steps)))

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(self.content.encode()).hexdigest()[:16]

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"hash": self.hash}

    def __hash__(self) -> int:
        return hash(self.hash)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Listing) and self.hash == other.hash

    # Finding steps and handles

    def doing(self, ops: Collection[Op]) -> Iterator[tuple[int, Step]]:
        return ((index, step) for index, step in enumerate(self.steps) if step.op in ops)

    def calling(self, *functions: str) -> list[tuple[int, Step]]:
        numbered = enumerate(self.steps)
        return [(index, step) for index, step in numbered if step.call.function in functions]

    def flowing(self, kind: type[T]) -> Iterator[tuple[int, T]]:
        every = enumerate(step.flow for step in self.steps)
        return ((index, flow) for index, flow in every if isinstance(flow, kind))

    def named(self, kind: type[T]) -> list[T]:
        """Each stream, event, span or other handle of this kind, in order of first use."""
        every = (part for step in self.steps for part in (*step.parts.values(), step.queue))
        return list(dict.fromkeys(part for part in every if isinstance(part, kind)))

    @cached_property
    def waits(self) -> dict[object, int]:
        """By request: the index of the step that waits for it."""
        return {step.effect.target: index for index, step in self.doing({Op.MPI_WAIT})}

    def completion(self, index: int) -> int:
        """The step that waits for this one's request, or else the step itself."""
        return self.waits.get(self.steps[index].posts, index)

    def running(self, stop: int) -> list[int]:
        """The steps of a trial that ends before `stop`: it still waits for what it has posted."""
        return [*range(stop), *sorted(at for at in map(self.completion, range(stop)) if at >= stop)]

    def group(self, index: int) -> range:
        """The steps of the threads that run beside this one's, or else the step alone."""
        return self._groups.get(index) or range(index, index + 1)

    @cached_property
    def _groups(self) -> dict[int, range]:
        groups, start = {}, 0
        for stop, step in enumerate((*self.steps, None)):
            if step is None or not step.thread:
                groups.update(dict.fromkeys(range(start, stop), range(start, stop)))
                start = stop + 1
        return groups

    @cached_property
    def sites(self) -> list[list[int]]:
        """For each step, all the steps that its line made: a loop's turns."""
        lines: dict[object, list[int]] = defaultdict(list)
        keys = [(step.stack, step.verb) if step.stack else i for i, step in enumerate(self.steps)]
        for index, key in enumerate(keys):
            lines[key].append(index)
        return [lines[key] for key in keys]

    @cached_property
    def has_loop(self) -> bool:
        lines = [(step.stack, step.verb) for step in self.steps if step.stack]
        return len(set(lines)) < len(lines)

    # Buffers

    @cached_property
    def ends(self) -> dict[int, Buffer]:
        """The kit's own buffers by step index: the peers' buffers, and copies of what was read."""
        ends: dict[int, Buffer] = {}
        for index, step in enumerate(self.steps):
            if end := step.end:
                name = f"the {'peer' if step.uses_mpi else 'kit'}'s buffer for step {index + 1}"
                ends[index] = Buffer(len(self.buffers) + len(ends), *end, end_of=index, name=name)
        return ends

    def span(self, index: int, side: Span | End) -> Span:
        """A side of this step's flow or call."""
        return self.ends[index].whole if isinstance(side, End) else side

    @cached_property
    def all_buffers(self) -> tuple[Buffer, ...]:
        return (*self.buffers, *self.ends.values())

    @cached_property
    def freed(self) -> dict[Buffer, int]:
        """With the index of the step that frees each."""
        targets = ((step.effect.target, index) for index, step in self.doing(FREES))
        return {buffer: index for buffer, index in targets if isinstance(buffer, Buffer)}

    def alive(self, stop: int) -> list[Buffer]:
        """What the steps before `stop` leave allocated, with those steps' ends."""
        unborn = {flow.span.buffer for index, flow in self.flowing(flows.Forget) if index >= stop}
        return [
            *(b for b in self.buffers if b not in unborn and self.freed.get(b, stop) >= stop),
            *(end for index, end in self.ends.items() if index < stop),
        ]

    # What it needs

    @cached_property
    def uses_mpi(self) -> bool:
        return any(step.uses_mpi for step in self.steps)

    @cached_property
    def has_root(self) -> bool:
        return any(flows.has_root(step.flow) for step in self.steps)

    @property
    def peer_memories(self) -> set[str]:
        """The kinds of memory at the far ends of its messages."""
        return {step.end.memory for _, step in self.doing(MPI_TRANSFERS) if step.end}

    @cached_property
    def devices(self) -> list[int]:
        used = {0, *(b.device for b in self.buffers), *(s.device for s in self.named(Stream))}
        return sorted(used | {step.call.device for step in self.steps})

    @cached_property
    def whole_words(self) -> bool:
        spans = (*self.named(Span), *(buffer.whole for buffer in self.buffers))
        return not any(span.start % 4 or span.stop % 4 for span in spans)

    # In words

    def setup(self) -> list[str]:
        def place(device: int) -> str:
            return f" on GPU {device}" if device else ""

        def flags(event: Event) -> str:
            release = "no fence" if event.release == "none" else f"{event.release} release"
            return release + (", interprocess" if event.ipc else "")

        return [
            *(f"{b}: {b.size} bytes of {b.memory} memory{place(b.device)}" for b in self.buffers),
            *(f"{s}: {s.kind}{place(s.device)}" for s in self.named(Stream) if s.number),
            *(f"{event}: {flags(event)}" for event in self.named(Event)),
        ]

    def describe(self, api: str) -> list[str]:
        return [step.describe(api) for step in self.steps]
