"""The window of one put or get, in each way to synchronize it. Every rank is origin and target."""

from contextlib import ExitStack
from typing import Any


class Locked:
    """Passive target: the window stays locked, and a flush completes the call."""

    def __init__(self, real: Any, tested: Any, target: int, owner: ExitStack) -> None:
        """The steps use `tested`, which may have a simulated bug."""
        self.real, self.tested, self.target = real, tested, target
        real.Lock_all()
        owner.callback(real.Unlock_all)

    def finish(self) -> None:
        self.real.Flush(self.target)


class Epochs:
    """Active target, with MPI_Win_fence."""

    def __init__(self, tested: Any, target: int) -> None:
        self.tested, self.target = tested, target

    def open(self) -> None:
        self.tested.Fence()

    def close(self) -> None:
        self.tested.Fence()

    def finish(self) -> None:
        """Leaves an empty epoch for the program's own wait to close."""
        self.close()
        self.open()


class PostedEpochs(Epochs):
    """Active target, with post, start, complete and wait."""

    def __init__(self, tested: Any, target: int, origin: int, owner: ExitStack) -> None:
        super().__init__(tested, target)
        self._started = False
        everyone = tested.Get_group()
        self.origins, self.targets = everyone.Incl([origin]), everyone.Incl([target])
        for group in everyone, self.origins, self.targets:
            owner.callback(group.Free)

    def open(self) -> None:
        self.tested.Post(self.origins)  # first, since a start may wait for its target's post
        self.tested.Start(self.targets)
        self._started = True

    def complete(self) -> None:
        if self._started:
            self.tested.Complete()
        self._started = False

    def close(self) -> None:
        self.complete()  # first, since a wait returns only after its origin's complete
        self.tested.Wait()
