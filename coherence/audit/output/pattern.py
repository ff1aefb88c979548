"""Turns a finding into the body of a case.

No text from the application gets into the code: only numbers, and words from this file."""

from coherence.audit.findings import MPI_ACTIONS, Finding, Memory, Side, StreamId
from coherence.audit.output.extent import extent
from coherence.audit.output.fixes import in_one_graph
from coherence.program.memory import DEVICE_MEMORY, HOST_MEMORY, MEMORY

SMALLEST_EXCHANGE = 64  # a word for each of a ring's 16 ranks
NULL = StreamId("null", 0, 0)
# For each disputed rule about a blocking call: its action, and the kinds of memory that it writes
# and reads. The first kind is used if that call is not one of the finding's two.
OFF_HOST = (*DEVICE_MEMORY, "managed")
BLOCKING_RULES = {
    "memset-device": ("memset", DEVICE_MEMORY, None),
    "memset-managed": ("memset", ("managed",), None),
    "memset-host": ("memset", HOST_MEMORY, None),
    "copy-device": ("copy", OFF_HOST, OFF_HOST),
}


class NoCase(Exception):
    """The finding cannot be written as a case. The message says why."""


class Pattern:
    def __init__(self, finding: Finding, in_threads: bool = False) -> None:
        self.finding = finding
        self.axes: dict[str, list[str | int]] = {}
        self.notes: list[str] = []  # where the case differs from the application
        self.lines: list[str] = []
        self._waits: list[str] = []  # for the requests, at the end
        self._streams: dict[str, str] = {}  # the variable of each side that has one
        if any(it.directive or (it.stream and it.stream.kind == "queue") for it in self._sides):
            raise NoCase("a case has no directives")
        if "only-hip" in finding.doubts:
            raise NoCase("HIP's own rules order its two calls")
        if finding.memory is None:
            self._share_descriptor()
            return
        self._allocate(finding.memory)
        self._create_streams()
        if in_threads:
            self._in_threads()
        elif in_one_graph(finding) and all(map(self._can_capture, self._sides)):
            self._on_two_branches()
        else:
            self.lines += self._issue(finding.earlier, "first")
            self.lines += self._between()
            self.lines += self._issue(finding.later, "second")
        self.lines += self._waits

    @property
    def _sides(self) -> tuple[Side, Side]:
        return self.finding.earlier, self.finding.later

    # Memory and streams

    def _allocate(self, memory: Memory) -> None:
        earlier = self.finding.earlier
        if earlier.mode == "free":
            raise NoCase("it is a use after a free, which is wrong on every version")
        kind = _known(memory.kind)
        on_a_stream = (s.stream and s.mode in ("free", "allocate") for s in self._sides)
        if kind != "pool" and any(on_a_stream):
            kind = "pool"
            self.notes.append("The case uses pool memory, the only kind that it frees in a stream.")
        if MEMORY[kind].hip_only:
            self.notes.append(f"CUDA has no {kind} memory, so the case is skipped there.")
        sums = any(side.action in ("collective", "rccl") for side in self._sides)
        offset, size, tail, notes = extent(memory, whole_words=sums)
        # As parameters, these appear in the test's id, where `--exclude managed` can match them.
        self.axes |= {"memory": [kind], "offset": [offset], "size": [size]}
        self.notes += notes
        self._kind, self._size = kind, size
        total = f"offset + size + {tail}" if tail else "offset + size"
        self.lines.append(f"whole = p.alloc(memory, {total})")
        if earlier.mode != "allocate":
            self.lines.append("buf = whole[offset : offset + size]")

    def _create_streams(self) -> None:
        first, second = (side.stream for side in self._sides)
        used = [side.stream for side in self._sides if side.stream]
        for_rccl = [side.stream for side in self._sides if side.stream and side.action == "rccl"]
        home = [*for_rccl, *used, NULL][0].device  # RCCL runs on a case's GPU 0 alone
        if first and second and first.kind == second.kind == "per_thread":
            two_threads = "threads" in self.finding.doubts or first != second
            if two_threads and first.device == second.device:
                second = StreamId("blocking", 0, second.device)
                self.notes.append("A blocking stream replaces the other thread's default stream.")
        for name, queue in (("first", first), ("second", second)):
            if queue is None:
                continue
            if name == "second" and queue == first:
                self._streams[name] = "first"
                continue
            device = "" if queue.device == home else ", device=1"
            self._streams[name] = name
            self.lines.append(f'{name} = p.stream("{queue.kind}"{device})')

    # The two calls

    def _issue(self, side: Side, name: str) -> list[str]:
        if not side.graph:
            return self._call(side, name)
        if not self._can_capture(side):
            self.notes.append(f"The {name} call is in no graph here, as a case cannot capture it.")
            return self._call(side, name)
        stream = self._streams[name]
        return [
            f'capturing = p.stream("nonblocking", device={stream}.device)',
            "with p.capture(capturing) as graph:",
            f"    {self._work(side, name, 'capturing')}",
            f"p.launch_graph(graph, {stream})",
        ]

    def _can_capture(self, side: Side) -> bool:
        fixed = "pageable" not in (self._kind, side.other_memory)
        reused = self.finding.earlier.mode == "allocate"
        return side.action in ("memset", "copy", "kernel") and fixed and not reused

    def _on_two_branches(self) -> None:
        self.lines += [
            'one, two = p.stream("nonblocking"), p.stream("nonblocking")',
            "with p.capture(one) as graph:",
            "    p.wait_event(two, p.record(one))",
            f"    {self._work(self.finding.earlier, 'first', 'one')}",
            f"    {self._work(self.finding.later, 'second', 'two')}",
            "    p.wait_event(one, p.record(two))",
            f"p.launch_graph(graph, {self._streams['first']})",
        ]

    def _in_threads(self) -> None:
        for side, name in zip(self._sides, ("first", "second"), strict=True):
            self.lines += ["with p.thread():", *(f"    {line}" for line in self._call(side, name))]

    def _call(self, side: Side, name: str) -> list[str]:
        if side.action == "file":
            self.notes.append(f"The {name} call uses a file. A CPU access replaces it here.")
        if side.action in MPI_ACTIONS:
            return [self._mpi(side, name)]
        if side.action in ("cpu", "file"):
            return [f"p.host_{_use(side)}(buf)"]
        if side.action in ("free", "allocate"):
            return self._lifetime(side, name)
        if side.action == "rccl":
            step = "sendrecv" if side.call.endswith(("Send", "Recv")) else "allreduce"
            return [f"p.{step}({_send_and_receive(side)}, {self._streams[name]})"]
        if side.action != "kernel" and side.blocking:
            if (side.stream or NULL).kind == "null" and self._on_home(side):
                return [self._work(side, name, None)]
            self.notes.append(f"The {name} call is Async here, so that it keeps its stream.")
        return [self._work(side, name, self._streams[name])]

    def _on_home(self, side: Side) -> bool:
        first = self.finding.earlier.stream
        return not (first and side.stream) or first.device == side.stream.device

    def _work(self, side: Side, name: str, stream: str | None) -> str:
        """A kernel, a memset or a copy; without a stream, the blocking form."""
        if side.action == "kernel":
            return f"p.kernel({stream}, {_use(side)}=buf)"
        on = f", {stream}" if stream else ""
        if side.action == "memset":
            return f"p.memset(buf{on})"
        axis = f"{name}_{'to' if side.mode == 'read' else 'from'}"
        self.axes[axis] = [_known(side.other_memory or "device")]
        other = f"p.alloc({axis}, size)"
        buffers = f"{other}, buf" if side.mode == "read" else f"buf, {other}"
        return f"p.memcpy({buffers}{on})"

    def _lifetime(self, side: Side, name: str) -> list[str]:
        if self._kind != "pool":
            return ["p.free(whole)"]
        stream = self._streams.get(name)
        if name == "first":  # a case can allocate on a stream only with `reuse`
            return [
                f"p.free(whole, {stream})",
                f"p.sync({stream})",
                f"whole = p.reuse(whole, {stream})",
                "buf = whole[offset : offset + size]",
            ]
        # The damage shows when the memory's next owner writes it.
        if stream:
            reuse = f"p.kernel({stream}, write=p.reuse(whole, {stream}))"
            return [f"p.free(whole, {stream})", reuse]
        reuse = "p.kernel(owner, write=p.reuse(whole, owner))"
        return ["p.free(whole)", 'owner = p.stream("nonblocking")', reuse]

    def _mpi(self, side: Side, name: str) -> str:
        # A case's threads cannot call MPI, so an open request replaces another thread's MPI call.
        posted = not side.blocking or (name == "first" and "threads" in self.finding.doubts)
        if side.action == "one-sided":
            call, posted = f"{'put' if side.mode == 'read' else 'get'}(buf)", True
        elif side.action == "collective":
            call = "i" * posted + self._collective(side, posted)
        else:
            call = "i" * posted + ("send(buf)" if side.action == "send" else "recv(buf)")
        if not posted:
            return f"p.{call}"
        self._waits.append(f"p.wait({name}_request)")
        return f"{name}_request = p.{call}"

    def _collective(self, side: Side, posted: bool) -> str:
        called = side.call.lower().removeprefix("mpi_").removeprefix("i")
        called = called.removesuffix("_c").removesuffix("_init")
        if called == "bcast":
            return "bcast(buf)"
        steps = ["allreduce"] if posted else ["allreduce", "reduce"]
        if self._size >= SMALLEST_EXCHANGE:
            steps += ["alltoall"] if posted else ["alltoall", "alltoallv", "allgather"]
        if called in steps:
            return f"{called}({_send_and_receive(side)})"
        self.notes.append(f"An allreduce replaces {side.call}.")
        return f"allreduce({_send_and_receive(side)})"

    # What the application relies on to order them

    def _between(self) -> list[str]:
        finding, first = self.finding, self._streams.get("first")
        rule = finding.rule.name if finding.rule else None
        if first is None:
            return []
        if "no-fence" in finding.doubts:
            return ['p.sync(p.record(first, release="none"))']
        if rule == "release-default":
            return ["p.sync(p.record(first))"]
        if rule is None and "visibility" in finding.doubts:
            self.axes["wait"] = ["query", "device", "none"]
            self.notes.append("`wait` is a stream query, or the release of an event.")
            return [
                'if wait == "query":',
                "    p.poll(first)",
                "else:",
                "    p.sync(p.record(first, release=wait))",
            ]
        if rule is None or self._is_own(rule):
            return []
        return self._disputed_wait(rule)

    def _is_own(self, rule: str) -> bool:
        """Whether the rule is about one of the two calls, and not about a third between them."""
        earlier, later = self._sides
        if rule in ("free-device", "free-pool"):
            return later.action == "free" and not later.stream
        written, read = self._kind, earlier.other_memory
        if earlier.mode == "read":
            written, read = earlier.other_memory or "device", self._kind
        if rule == "async-upload":
            return earlier.action == "copy" and not earlier.blocking and read == "pageable"
        if rule not in BLOCKING_RULES:
            return False
        action, writes, reads = BLOCKING_RULES[rule]
        fits = written in writes and (reads is None or read in reads)
        return earlier.action == action and earlier.blocking and fits

    def _disputed_wait(self, rule: str) -> list[str]:
        if rule in ("free-device", "free-pool"):
            return [f"p.free({self._scratch(rule.removeprefix('free-'))})"]
        if rule == "async-upload":
            return [f'p.memcpy({self._scratch("device")}, p.alloc("pageable", 64), first)']
        match rule:
            case "null-sync":
                call = 'p.sync(p.stream("null"))'
            case "null-query":
                call = 'p.poll(p.stream("null"))'
            case "copy-device":
                call = f'p.memcpy({self._scratch("device")}, p.alloc("device", 64))'
            case "copy-after-stream":
                call = f'p.memcpy({self._scratch("device")}, p.alloc("pageable", 64))'
            case _ if rule in BLOCKING_RULES:
                call = f"p.memset({self._scratch(BLOCKING_RULES[rule][1][0])})"
            case _:
                self.notes.append("The call that the disputed rule is about is left out.")
                return []
        if (self.finding.earlier.stream or NULL).kind != "nonblocking":
            return [call]
        # The null stream knows of such a stream's work only through an event.
        return ['linked = p.stream("blocking")', "p.wait_event(linked, p.record(first))", call]

    def _scratch(self, kind: str) -> str:
        self.axes["scratch"] = [kind]
        return "p.alloc(scratch, 64)"

    def _share_descriptor(self) -> None:
        self.lines += [
            "descriptor = p.descriptor()",
            "for _ in range(2):",
            '    bias, out = p.alloc("pinned", 64), p.alloc("pinned", 1024)',
            '    stream = p.stream("nonblocking")',
            "    with p.thread():",
            "        p.set_bias(descriptor, bias)",
            "        p.matmul(descriptor, out, stream)",
            "        p.sync(stream)",
        ]


def _known(kind: str) -> str:
    if kind not in MEMORY:
        raise NoCase(f"a case cannot allocate {kind} memory")
    return kind


def _use(side: Side) -> str:
    return "read" if side.mode == "read" else "write"


def _send_and_receive(side: Side) -> str:
    other = "p.alloc(memory, size)"
    return f"buf, {other}" if side.mode == "read" else f"{other}, buf"
