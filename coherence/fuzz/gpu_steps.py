"""Draws the steps of one rank. Each method returns False if it cannot use the two ranges."""

from coherence.fuzz.draft import Draft, pageable
from coherence.program import Event, Span, Stream


class GpuSteps(Draft):
    def _memset(self, dst: Span, _: Span, value: int | None = None) -> bool:
        if pageable(dst):
            return False
        if self.next or self.dice.chance(0.5):
            self.p.memset(dst, self._stream(dst.buffer.device), value)
        else:
            self.p.memset(dst, value=value)
            self.last = self.p.stream("null", dst.buffer.device)
        return True

    def _chosen_memset(self, dst: Span, src: Span) -> bool:
        return self._memset(dst, src, self.dice.pick((0, 0, 0xFF, 0xFF, 0x80)))

    def _memset_2d(self, dst: Span, src: Span) -> bool:
        return self._memset(self._strided(dst)[0], src, self.dice.pick((None, None, 0)))

    def _memcpy(self, dst: Span, src: Span) -> bool:
        if dst.overlaps(src):
            return False
        across = dst.buffer.device != src.buffer.device
        across &= not dst.buffer.on_host and not src.buffer.on_host
        across &= not dst.block and not src.block
        copy = self.p.memcpy_peer if across and self.dice.chance(0.5) else self.p.memcpy
        if self.next or self.dice.chance(0.5):
            copy(dst, src, self._stream())
        elif copy == self.p.memcpy_peer and self.dice.chance(0.5):
            self.p.memcpy_peer(dst, src, pull=True)
            self.last = self.p.stream("null", dst.buffer.device)
        else:
            copy(dst, src)
            self.last = self.p.stream("null", src.buffer.device)
        return True

    def _peer_copy(self, span: Span, _: Span) -> bool:
        """Between this range and a new buffer on the other GPU."""
        if span.buffer.on_host or span.buffer.memory == "pool" or "device" not in self.kinds:
            return False
        self.buffers.append(self.p.alloc("device", span.buffer.size, 1 - span.buffer.device))
        far = self.buffers[-1][span.start : span.stop]
        return self._memcpy(*self.dice.pick(((span, far), (far, span))))

    def _memcpy_2d(self, dst: Span, src: Span) -> bool:
        return self._memcpy(*self._strided(dst, src))

    def _fill(self, dst: Span, _: Span) -> bool:
        return self._kernel(dst, None)

    def _kernel_read(self, src: Span, _: Span) -> bool:
        return self._kernel(None, src)

    def _kernel_copy(self, dst: Span, src: Span) -> bool:
        return not dst.overlaps(src) and self._kernel(dst, src)

    def _kernel(self, write: Span | None, read: Span | None) -> bool:
        if any(span and pageable(span) for span in (write, read)):
            return False
        self.p.kernel(self._stream(), write, read)
        return True

    def _stencil(self, dst: Span, src: Span) -> bool:
        inputs = [src, *self._spans()[: self.dice.pick((1, 2))]]
        if any(map(pageable, (dst, *inputs))):
            return False
        self.p.kernel(self._stream(), dst if self.dice.chance(0.7) else None, inputs)
        return True

    def _host_function(self, dst: Span, src: Span) -> bool:
        write, read = self.dice.pick(((dst, None), (None, src), (None, src), (dst, src)))
        if write and read and write.overlaps(read):
            return False
        if not all(self._in_reach(span) for span in (write, read) if span):
            return False
        self.p.host_function(self._stream(), read, write)
        return True

    def _atomics(self, dst: Span, _: Span) -> bool:
        if pageable(dst):
            return False
        kind = self.dice.weighted({"int": 4, "float": 4, "unsafe_float": 1})
        self.p.atomic_add(self._stream(), dst, kind)
        return True

    def _running_kernel(self, span: Span, other: Span) -> bool:
        dice = self.dice
        if pageable(span) or not self._in_reach(span):
            return False
        if self.mpi:  # MPI may copy on the null stream, which must not wait for the kernel
            self.next = self._nonblocking(0)
        writes, fence, flag = dice.chance(0.5), dice.chance(0.8), dice.chance(0.85)
        with self.p.running_kernel(
            self._stream(),
            write=span if writes else None,
            read=None if writes else span,
            fence=fence,
            flag=flag,
            cached=not writes and dice.chance(0.5),
        ):
            if self.mpi and dice.chance(0.5):
                (self.p.send if writes else self.p.recv)(span)
            else:
                (self.p.host_read if writes else self.p.host_write)(span)
            if dice.chance(0.2):
                self._on_host(other, other)
        return True

    def _on_host(self, span: Span, _: Span) -> bool:
        if not self._in_reach(span):
            return False
        self.dice.pick((self.p.host_read, self.p.host_read, self.p.host_write))(span)
        return True

    def _free(self, span: Span, _: Span) -> bool:
        whole = span.buffer.whole
        if span.buffer.memory == "pool":
            self.p.free(whole, self._stream(span.buffer.device))
            self.freed.append(whole)
            if self.dice.chance(0.7):
                self._reuse()
        elif len(self.buffers) > 1 and self.dice.chance(0.25):
            self.p.free(whole)
        else:
            return False
        self.buffers.remove(whole)
        return True

    def _destroy(self, stream: Stream) -> None:
        """Destroys a stream that may be busy, and then waits for its work in another way."""
        p, dice = self.p, self.dice
        event = self._event(stream) if dice.chance(0.6) else None
        p.destroy(stream)
        make = p.create_stream if dice.chance(0.5) else p.stream
        self.last, self.next = make(stream.kind, stream.device), None
        self.streams = [self.last if each == stream else each for each in self.streams]
        if not event:
            p.sync_device(stream.device)
        elif dice.chance(0.5):
            p.sync(event)
        else:
            self._wait_event(self.last, event)

    def _wait_event(self, stream: Stream, event: Event) -> None:
        """Now and then the event is destroyed at once, and a new one takes its place."""
        p, dice, self.next = self.p, self.dice, stream
        p.wait_event(stream, event)
        if dice.chance(0.15):
            p.destroy(event)
            self.events.remove(event)
            if dice.chance(0.5):
                other = dice.pick(self.streams)
                self.events.append(p.record(other, event=p.create_event(other.device)))

    def _reuse(self, *_: Span) -> bool:
        self.buffers.append(self._reused())
        return True

    def _reused(self) -> Span:
        freed = self.freed.pop()
        return self.p.reuse(freed, self._stream(freed.buffer.device))
