"""Faults of one-sided calls."""

from typing import Any

from coherence.runner.rank.faulty_mpi.library import Message, Wrapper


class Window(Wrapper):
    in_epoch = False  # of active target, so that the next fence closes it
    owes_a_wait = False
    messages: tuple[Message, ...] = ()  # of the latest put or get

    def Fence(self) -> None:
        if self.in_epoch and "mpi-fence-completes-nothing" in self.quirks:
            self.library.postpone(self.real.Fence, *self.messages)
        else:
            self.real.Fence()
        self.in_epoch = not self.in_epoch

    def Post(self, origins: Any) -> None:
        self._catch_up()
        self.real.Post(origins)
        self.in_epoch = True

    def Wait(self) -> None:
        self.owes_a_wait = True
        if "mpi-win-wait-early" in self.quirks:
            self.library.postpone(self._catch_up)
        else:
            self._catch_up()

    def _catch_up(self) -> None:
        if self.owes_a_wait:
            self.real.Wait()
        self.owes_a_wait = False

    def Put(self, message: Message, rank: int, target: tuple[int, int, Any]) -> None:
        self.messages = (message,)
        if "mpi-put-drops-tail" in self.quirks:
            (memory, kind), (start, count, _) = message, target
            count -= count % 4
            message, target = [memory[:count], kind], (start, count, kind)
        self.real.Put(message, rank, target)

    def Get(self, message: Message, rank: int, target: tuple[int, int, Any]) -> None:
        def get_and_flush() -> None:
            self.real.Get(message, rank, target)
            self.real.Flush(rank)

        self.messages = (message,)
        if "mpi-flush-leaves-get-pending" in self.quirks and not self.in_epoch:
            self.library.postpone(get_and_flush, message)
        else:
            self.real.Get(message, rank, target)
