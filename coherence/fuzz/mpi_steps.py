"""Draws the steps between ranks. Each method returns False if it cannot use the two ranges."""

from coherence.fuzz.draft import Draft
from coherence.program import Request, Span
from coherence.program.builder.mpi import NEIGHBOURS, SIDES, RecvOptions, SendOptions
from coherence.program.handles import EPOCHS, FLUSHES, WORD


class MpiSteps(Draft):
    def _shaped(self, *spans: Span) -> list[Span]:
        return self._strided(*spans) if self.dice.chance(0.25) else list(spans)

    def _peer(self) -> str | None:
        return self.dice.weighted(self.kinds) if self.dice.chance(0.2) else None

    def _posted(self, request: Request | None) -> bool:
        self.requests += [request] if request else []
        return True

    def _send_options(self, span: Span) -> SendOptions:
        dice = self.dice
        return {
            "to": dice.pick(NEIGHBOURS),
            "peer_memory": self._peer(),
            "peer_size": 2 * span.size if dice.chance(0.2) else None,
            "tag": 0 if dice.chance(0.3) else None,
        }

    def _recv_options(self, span: Span) -> RecvOptions:
        dice, unit = self.dice, WORD if self.words else 1
        shorter = range(unit, span.size, unit)
        match = dice.weighted({"own tag": 5, "shared tag": 3, "any tag": 2})
        return {
            "source": dice.pick(NEIGHBOURS),
            "peer_memory": self._peer(),
            "peer_size": dice.pick(shorter) if shorter and dice.chance(0.3) else None,
            "tag": 0 if match == "shared tag" else None,
            "any_source": dice.chance(0.2),
            "any_tag": match == "any tag",
        }

    def _message(self, span: Span, _: Span) -> bool:
        p, dice, (span,) = self.p, self.dice, self._shaped(span)
        if dice.chance(0.4):
            return self._posted(dice.pick((p.send, p.isend))(span, **self._send_options(span)))
        return self._posted(dice.pick((p.recv, p.irecv))(span, **self._recv_options(span)))

    def _in_order(self, first: Span, second: Span) -> bool:
        """Two receives that only their order tells apart."""
        if first.overlaps(second):
            return False
        options = self._recv_options(first)
        options["tag"] = None if options["any_tag"] else 0
        self.requests.append(self.p.irecv(first, **options))
        options["peer_size"] = self._recv_options(second)["peer_size"]
        return self._posted(self.p.irecv(second, **options))

    def _one_sided(self, span: Span, _: Span) -> bool:
        dice, flush = self.dice, self.dice.pick((*FLUSHES, *EPOCHS))
        side = dice.pick(SIDES) if flush in EPOCHS else "origin"
        call = dice.pick((self.p.put, self.p.get))
        return self._posted(call(span, peer_memory=self._peer(), flush=flush, side=side))

    def _halo(self, send: Span, recv: Span) -> bool:
        if send.overlaps(recv):
            return False
        (send, recv), way = self._shaped(send, recv), self.dice.pick(NEIGHBOURS)
        self.requests += self.p.irecv(recv, source=way), self.p.isend(send, to=way)
        return True

    def _persistent(self, span: Span, _: Span) -> bool:
        (span,) = self._shaped(span)
        if self.dice.chance(0.4):
            self.persistent.append(self.p.send_init(span, **self._send_options(span)))
        else:
            self.persistent.append(self.p.recv_init(span, **self._recv_options(span)))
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
        one_sided = any(each.flush for each in self.requests)
        if self.requests[1:] and not one_sided and self.dice.chance(0.6):
            self.p.wait(*self.requests)
            self.requests.clear()
        else:
            self.requests.remove(request)
            polled = not request.flush and self.dice.chance(0.3)
            (self.p.poll if polled else self.p.wait)(request)
