"""Draws the steps between ranks. Each method returns False if it cannot use the two ranges."""

from coherence.fuzz.draft import Draft
from coherence.program import Request, Span
from coherence.program.builder.mpi import NEIGHBOURS


class MpiSteps(Draft):
    def _shaped(self, *spans: Span) -> list[Span]:
        return self._strided(*spans) if self.dice.chance(0.25) else list(spans)

    def _peer(self) -> str | None:
        return self.dice.weighted(self.kinds) if self.dice.chance(0.2) else None

    def _posted(self, request: Request | None) -> bool:
        self.requests += [request] if request else []
        return True

    def _message(self, span: Span, _: Span) -> bool:
        p, dice, peer = self.p, self.dice, self._peer()
        (span,), way = self._shaped(span), dice.pick(NEIGHBOURS)
        if dice.chance(0.4):
            return self._posted(dice.pick((p.send, p.isend))(span, peer_memory=peer, to=way))
        return self._posted(dice.pick((p.recv, p.irecv))(span, peer_memory=peer, source=way))

    def _halo(self, send: Span, recv: Span) -> bool:
        if send.overlaps(recv):
            return False
        (send, recv), way = self._shaped(send, recv), self.dice.pick(NEIGHBOURS)
        self.requests += self.p.irecv(recv, source=way), self.p.isend(send, to=way)
        return True

    def _persistent(self, span: Span, _: Span) -> bool:
        (span,), way, peer = self._shaped(span), self.dice.pick(NEIGHBOURS), self._peer()
        if self.dice.chance(0.4):
            self.persistent.append(self.p.send_init(span, peer_memory=peer, to=way))
        else:
            self.persistent.append(self.p.recv_init(span, peer_memory=peer, source=way))
        return self._restart()

    def _restart(self, *_: Span) -> bool:
        request = self.dice.pick([each for each in self.persistent if each not in self.requests])
        self.p.start(request)
        return self._posted(request)

    def _collective(self, send: Span, recv: Span) -> bool:
        p, dice = self.p, self.dice
        if dice.chance(0.2):
            return self._posted(dice.pick((p.bcast, p.ibcast))(*self._shaped(send)))
        if send.overlaps(recv):
            return False
        if dice.chance(0.25):
            send, recv = self._shaped(send, recv)
            p.sendrecv(send, recv, to=dice.pick(NEIGHBOURS))
            return True
        call = dice.pick((p.alltoall, p.ialltoall, p.alltoallv, p.allgather))
        return self._posted(call(send, recv))

    def _sum(self, send: Span, recv: Span) -> bool:
        call = self.dice.pick((self.p.reduce, self.p.allreduce, self.p.iallreduce))
        return self._posted(call(send, send if send.overlaps(recv) else recv))

    def _rccl(self, send: Span, recv: Span) -> bool:
        if any((s.buffer.memory, s.buffer.device) != ("device", 0) for s in (send, recv)):
            return False
        if self.words and self.dice.chance(0.5):
            self.p.allreduce(send, send if send.overlaps(recv) else recv, self._stream(0))
        elif send.overlaps(recv):
            return False
        else:
            self.p.sendrecv(send, recv, self._stream(0), to=self.dice.pick(NEIGHBOURS))
        self.rccl = False
        return True

    def _complete(self, request: Request) -> None:
        if self.requests[1:] and self.dice.chance(0.6):
            self.p.wait(*self.requests)
            self.requests.clear()
        else:
            self.requests.remove(request)
            (self.p.poll if self.dice.chance(0.3) else self.p.wait)(request)
