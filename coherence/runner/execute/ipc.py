"""Reading another rank's GPU memory by IPC handle."""

from typing import Any

from coherence.gpu import Call, Queue
from coherence.gpu.runtime import IPC_CLOSE
from coherence.program import Buffer, Event, Span
from coherence.program.effects import Op
from coherence.runner.execute.messages import Messages


class Neighbour:
    """The previous rank's buffers and events, opened by IPC handle. Collective."""

    def __init__(self, messages: Messages, events: dict[Event, Any], queue: Queue) -> None:
        self.messages, self.events, self.queue = messages, events, queue
        self.data, self.gpu, self.comm = messages.data, messages.data.gpu, messages.comm
        self.theirs: dict[object, int] = {}
        messages.owner.callback(self.comm.Barrier)  # no handle outlives what it names
        for _, step in messages.listing.doing({Op.IPC_READ}):
            buffer, event = step.accesses[0].place, step.effect.target
            assert isinstance(buffer, Buffer)
            self._open(buffer, self.data.blocks[buffer].address, "Mem")
            if isinstance(event, Event):
                self._open(event, events[event], "Event")

    def _open(self, name: object, own: Any, kind: str) -> None:
        if name not in self.theirs:
            handles = self.comm.allgather(self.gpu.call(f"IpcGet{kind}Handle", own))
            self.theirs[name] = self.gpu.call(
                f"IpcOpen{kind}Handle", handles[self.messages.previous]
            )
            self.messages.owner.callback(self.gpu.call, IPC_CLOSE[kind], self.theirs[name])

    def bind(self, index: int, dst: Span, src: Span, event: Event | None) -> Call:
        gpu, comm, queue, context = self.gpu, self.comm, self.queue, self.data.context
        after, before = self.messages.next, self.messages.previous
        source = self.theirs[src.buffer] + src.start
        end = self.data.mapped(dst)
        read = [gpu.kernel("copy", queue, src.size, end, source, src.size)]
        nudge: Call = lambda: None  # noqa: E731
        if event:
            read.insert(0, gpu.bind("StreamWaitEvent", queue.handle, self.theirs[event], 0))
            nudge = gpu.bind("EventQuery", self.events[event])  # the next rank needs our work
        answer = index + len(self.data.listing.steps)  # a tag that no step has
        finish = context.finisher(queue, give_up=lambda: False)

        def serve() -> None:
            comm.Sendrecv(b"", after, index, bytearray(), before, index)
            context.run(read, "reading by IPC")
            finish()
            answers = [
                comm.Isend(b"", before, answer),
                comm.Irecv(bytearray(), after, answer),
            ]
            while not self.messages.MPI.Request.Testall(answers):
                nudge()

        return serve
