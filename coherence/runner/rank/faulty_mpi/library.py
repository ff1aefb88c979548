"""What the wrappers share, and requests that are reported complete too early."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

KIB, MIB = 1 << 10, 1 << 20
Message = list[Any]  # as mpi4py takes it: [memory, datatype] or [memory, count, datatype]


def data(message: Message) -> NDArray[np.uint8]:
    return np.frombuffer(message[0], np.uint8)


@dataclass
class Library:
    MPI: Any
    quirks: set[str]
    pin: Callable[[int], object]  # its result keeps the memory at an address mapped
    unfinished: list[Callable[[], object]] = field(default_factory=list)

    def settle(self) -> None:
        """Completes the requests that were falsely reported complete, so none outlives a trial."""
        while self.unfinished:
            self.unfinished.pop(0)()

    def postpone(self, finish: Callable[[], object], *messages: Message) -> None:
        """The caller thinks that the buffers are its own again, and may free them."""
        pinned = [self.pin(message[0].address) for message in messages]
        self.unfinished += [finish, pinned.clear]


class Wrapper:
    """Calls without a fault go straight through."""

    def __init__(self, library: Library, real: Any) -> None:
        self.library, self.real = library, real
        self.MPI, self.quirks = library.MPI, library.quirks

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)


class Request(Wrapper):
    envelope: tuple[int, ...] = ()  # a receive's communicator, source and tag

    def __init__(
        self, library: Library, real: Any, *messages: Message, early: bool = False
    ) -> None:
        """If `early`, MPI_Wait does not wait for it."""
        super().__init__(library, real)
        self.messages, self.early = messages, early

    def abandon(self) -> None:
        self.library.postpone(self.real.Wait, *self.messages)

    def Wait(self) -> None:
        if self.early:
            self.abandon()
        else:
            self.real.Wait()

    def Test(self) -> bool:
        if "mpi-test-succeeds-early" in self.quirks:
            self.abandon()
            return True
        return bool(self.real.Test())


class Persistent(Request):
    """Each start is a new request underneath: the one before may not have completed."""

    def __init__(self, library: Library, post: Callable[[bool], Request]) -> None:
        """`post` is told whether this is a restart."""
        super().__init__(library, None)
        self.post = post

    def Start(self) -> None:
        posted = self.post(self.real is not None)
        self.real, self.messages, self.early = posted.real, posted.messages, posted.early

    def Free(self) -> None:
        pass
