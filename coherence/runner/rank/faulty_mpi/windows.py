"""Faults of one-sided calls."""

from typing import Any

from coherence.runner.rank.faulty_mpi.library import Message, Wrapper


class Window(Wrapper):
    def Put(self, message: Message, rank: int, target: tuple[int, int, Any]) -> None:
        if "mpi-put-drops-tail" in self.quirks:
            (memory, kind), (start, count, _) = message, target
            count -= count % 4
            message, target = [memory[:count], kind], (start, count, kind)
        self.real.Put(message, rank, target)

    def Get(self, message: Message, rank: int, target: tuple[int, int, Any]) -> None:
        def get_and_flush() -> None:
            self.real.Get(message, rank, target)
            self.real.Flush(rank)

        if "mpi-flush-leaves-get-pending" in self.quirks:
            self.library.postpone(get_and_flush, message)
        else:
            self.real.Get(message, rank, target)
