"""A built program: immutable data with a content hash."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Literal, TypeVar

from coherence.program import flows
from coherence.program.content import Content
from coherence.program.effects import FREES, MPI_TRANSFERS, Op
from coherence.program.flows import End
from coherence.program.handles import Buffer, Event, Request, Span, Stream
from coherence.program.steps import (
    Create,
    Destroy,
    LaunchGraph,
    Message,
    ReleaseKernel,
    StartKernel,
    Step,
)

T = TypeVar("T")


class Listing(Content, stored_as="Listing"):
    buffers: tuple[Buffer, ...]
    steps: tuple[Step, ...]

    @classmethod
    def of(cls, buffers: Iterable[Buffer], steps: Iterable[Step]) -> "Listing":
        """Numbers streams, events and requests by first use: equal programs are equal data."""
        seen: dict[type, dict[int, int]] = {Stream: {0: 0}, Event: {0: 0}, Request: {}}

        def canonical(step: Step) -> Step:
            changes: dict[object, object] = {}
            for part in step.numbered:
                known = seen[type(part)]  # 0 stays the null and the per-thread stream
                number = known.setdefault(part.number, len(known))
                if number != part.number:
                    changes[part] = replace(part, number=number)
            return step.mapped(lambda part: changes.get(part, part)) if changes else step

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
        return ((index, flow) for index, flow in self._flows if isinstance(flow, kind))

    @cached_property
    def _flows(self) -> list[tuple[int, flows.Part]]:
        return [(i, part) for i, step in enumerate(self.steps) for part in flows.parts(step.flow)]

    def named(self, kind: type[T]) -> list[T]:
        """Each stream, event, span or other handle of this kind, in order of first use."""
        every = (part for step in self.steps for part in (*step.handles, step.queue))
        return list(dict.fromkeys(part for part in every if isinstance(part, kind)))

    @cached_property
    def waits(self) -> dict[int, int]:
        """Maps each step that posts a request to the step that waits for it."""
        found: dict[int, int] = {}
        posted: dict[Request, int] = {}
        for index, step in enumerate(self.steps):
            if step.posts:
                posted[step.posts] = index
            elif step.op is Op.MPI_WAIT:
                found |= {posted.pop(request): index for request in step.awaits}
        return found

    def completion(self, index: int) -> int:
        """The step that waits for this one's request, or else the step itself."""
        return self.waits.get(index, index)

    def running(self, stop: int) -> list[int]:
        """The steps of a trial that ends before `stop`.

        It still waits for what it has posted, and releases a kernel that it has started.
        """
        owed = {*map(self.completion, range(stop))}
        owed.update(block[-1] for start, block in self.kernels.items() if start < stop)
        return [*range(stop), *sorted(index for index in owed if index >= stop)]

    def group(self, index: int) -> range:
        """The steps that run with this one: threads, a graph, or a kernel and the CPU beside it."""
        return self._groups.get(index) or range(index, index + 1)

    @cached_property
    def _groups(self) -> dict[int, range]:
        groups, start = [*self.launches.values(), *self.kernels.values()], 0
        for stop, step in enumerate((*self.steps, None)):
            if step is None or not step.thread:
                if start < stop:
                    groups.append(range(start, stop))
                start = stop + 1
        return {index: group for group in groups for index in group}

    @cached_property
    def kernels(self) -> dict[int, range]:
        """Maps the start of each running kernel to the steps from there to its release."""
        kinds = StartKernel, ReleaseKernel
        ends = [index for index, step in enumerate(self.steps) if type(step) in kinds]
        return {a: range(a, b + 1) for a, b in zip(ends[::2], ends[1::2], strict=True)}

    def beside_a_kernel(self, index: int) -> bool:
        """Whether a kernel is still running after this step, so that no wait for it would end."""
        group = self.group(index)
        return group.start in self.kernels and index < group[-1]

    @cached_property
    def launches(self) -> dict[int, range]:
        """Maps each launch of a graph to that step and the graph's nodes."""
        found = {}
        for start in (i for i, step in enumerate(self.steps) if type(step) is LaunchGraph):
            stop = start + 1
            while stop < len(self.steps) and self.steps[stop].in_graph:
                stop += 1
            found[start] = range(start, stop)
        return found

    def issuer(self, index: int) -> int:
        """The launch, for a node of a graph; else the step itself."""
        return self.group(index).start if self.steps[index].in_graph else index

    def stream_of(self, index: int) -> Stream | None:
        """The stream to wait for, if this step's work is to be done."""
        return self.steps[self.issuer(index)].queue

    def original(self, index: int) -> int:
        """The first step that runs this very call: a graph is replayed, and a request restarted.

        They share their tags and their message tag, and a graph's nodes their ends too.
        """
        return self._originals.get(index, index)

    @cached_property
    def _originals(self) -> dict[int, int]:
        found: dict[int, int] = {}
        firsts: dict[object, int] = {}
        for start, group in self.launches.items():
            first = firsts.setdefault(self.steps[start : group.stop], start)
            found |= {index: first + index - start for index in group}
        for index, step in self.doing({Op.MESSAGE}):
            if step.posts and step.posts.persistent:
                found[index] = firsts.setdefault(step.posts, index)
        return found

    @cached_property
    def in_order(self) -> dict[int, list[int]]:
        """For each step that the peer has an end of: all whose ends must be posted in order.

        They are the starts of one persistent request, or messages with one source and tag.
        """
        queues: dict[object, list[int]] = defaultdict(list)
        for index, step in enumerate(self.steps):
            at_target = step.posts and step.posts.at_target
            if isinstance(step, Message) and (step.op is Op.MESSAGE or at_target):
                queues[step.envelope or self.original(index)].append(index)
        return {index: queue for queue in queues.values() for index in queue}

    def held_with(self, index: int) -> list[int]:
        """The steps whose ends the peer holds back with this one's, as they would match first."""
        return [each for each in self.in_order[index] if each >= index]

    @cached_property
    def any_tag(self) -> dict[int, int]:
        """For each receive with MPI_ANY_TAG, the number of its communicator.

        Those from one neighbour have one to themselves, so that no other message can match.
        """
        receives = ((i, step) for i, step in enumerate(self.steps) if isinstance(step, Message))
        return {index: int(step.backward) for index, step in receives if step.any_tag}

    def tag(self, index: int) -> int:
        """A message's MPI tag: the index of the first step that has it."""
        shared = index in self.in_order and index not in self.any_tag
        return self.in_order[index][0] if shared else self.original(index)

    @cached_property
    def sites(self) -> list[list[int]]:
        """For each step, all the steps from its line of the case: a loop's iterations."""
        lines: dict[object, list[int]] = defaultdict(list)
        keys = [(s.stack, s.verb, type(s)) if s.stack else i for i, s in enumerate(self.steps)]
        for index, key in enumerate(keys):
            lines[key].append(index)
        return [lines[key] for key in keys]

    @cached_property
    def has_loop(self) -> bool:
        return any(len(site) > 1 for site in self.sites)

    # Streams and events that steps create and destroy

    @cached_property
    def created(self) -> dict[Stream | Event, int]:
        return {step.target: i for i, step in enumerate(self.steps) if isinstance(step, Create)}

    @cached_property
    def destroyed(self) -> dict[Stream | Event, int]:
        return {step.target: i for i, step in enumerate(self.steps) if isinstance(step, Destroy)}

    def exists(self, handle: Stream | Event, stop: int) -> bool:
        """Whether it exists just before the step `stop`."""
        return self.created.get(handle, -1) < stop <= self.destroyed.get(handle, stop)

    def latest_use(self, stream: Stream, wanted: int) -> int:
        """The step in front of which a wait for the stream can go: that one, or its destroy."""
        return min(wanted, self.destroyed.get(stream, wanted))

    def lasting(self, stream: Stream) -> Stream:
        """The stream, or its GPU's null stream if it exists for only a part of a trial."""
        passing = stream in self.created or stream in self.destroyed
        return Stream("null", stream.device) if passing else stream

    # Buffers

    @cached_property
    def ends(self) -> dict[int, Buffer]:
        """The kit's own buffers by step index: the peers' buffers, and copies of what was read."""
        ends: dict[int, Buffer] = {}
        numbers = count(len(self.buffers))
        for index, step in enumerate(self.steps):
            if not (end := step.end):
                continue
            if step.in_graph and self.original(index) != index:
                ends[index] = ends[self.original(index)]
                continue
            name = f"the {'peer' if step.uses_mpi else 'kit'}'s buffer for step {index + 1}"
            shape = end.memory, end.size, end.device
            ends[index] = Buffer(next(numbers), *shape, end_of=index, name=name)
        return ends

    def ends_before(self, stop: int) -> list[Buffer]:
        return [end for index, end in self.ends.items() if end.end_of == index < stop]

    def span(self, index: int, side: Span | End) -> Span:
        """The byte range that one side of this step's flow or call refers to."""
        if not isinstance(side, End):
            return side
        return Span(self.ends[index], *(side.part or (0, side.size)))

    @cached_property
    def all_buffers(self) -> tuple[Buffer, ...]:
        return (*self.buffers, *self.ends_before(len(self.steps)))

    @cached_property
    def floats(self) -> dict[Buffer, Literal["bias", "counter"]]:
        """The buffers that start out filled with one float, and what each is used for."""
        found: dict[Buffer, Literal["bias", "counter"]] = {}
        for _, flow in self._flows:
            if isinstance(flow, flows.Point):
                found[flow.bias.buffer.storage] = "bias"
            elif isinstance(flow, flows.Add) and flow.as_float:
                found[flow.dst.buffer.storage] = "counter"
        return found

    @cached_property
    def freed(self) -> dict[Buffer, int]:
        """Maps each freed buffer to the index of the step that frees it."""
        targets = ((step.effect.target, index) for index, step in self.doing(FREES))
        return {buffer: index for buffer, index in targets if isinstance(buffer, Buffer)}

    def alive(self, stop: int) -> list[Buffer]:
        """The buffers that are allocated before the step `stop`, the kit's own included."""
        unborn = {flow.span.buffer for index, flow in self.flowing(flows.Forget) if index >= stop}
        return [
            *(b for b in self.buffers if b not in unborn and self.freed.get(b, stop) >= stop),
            *self.ends_before(stop),
        ]

    # What it needs

    @cached_property
    def uses_mpi(self) -> bool:
        return any(step.uses_mpi for step in self.steps)

    @cached_property
    def peer_access(self) -> bool:
        return all(buffer.peer_access for buffer in self.buffers)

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
        messages = (self.ends[index] for index in self.in_order)
        spans = (*self.named(Span), *(buffer.whole for buffer in (*self.buffers, *messages)))
        return not any((span.start | span.stop | span.block | span.stride) % 4 for span in spans)

    # In words

    def setup(self) -> list[str]:
        def place(device: int) -> str:
            return f" on GPU {device}" if device else ""

        def anew(handle: Stream | Event) -> str:
            return ", new in each trial" if handle.fresh else ""

        def memory(b: Buffer) -> str:
            threshold = "" if b.keep else ", at the default release threshold"
            return f"{b.size} bytes of {b.memory} memory{place(b.device)}{threshold}"

        def flags(event: Event) -> str:
            release = "no fence" if event.release == "none" else f"{event.release} release"
            return release + (", interprocess" if event.ipc else "") + anew(event)

        streams = (s for s in self.named(Stream) if s.number and s.kind != "graph")
        return [
            *(f"{b}: {memory(b)}" for b in self.buffers),
            *(f"{s}: {s.kind}{place(s.device)}{anew(s)}" for s in streams),
            *(f"{event}: {flags(event)}" for event in self.named(Event)),
            *([] if self.peer_access else ["peer access: off"]),
        ]

    def describe(self, api: str) -> list[str]:
        return [step.describe(api) for step in self.steps]
