"""Vector clocks of counters.

A lane is a sequence of accesses that finish in order, such as a stream's. A release covers a prefix
of a lane, so three counters say how much of it is done, and how far that is visible.
"""

from dataclasses import dataclass
from enum import IntEnum

NEVER = -1


class Visibility(IntEnum):
    """How far a finished GPU write is visible."""

    DEVICE = 0  # to later work on its own GPU
    COHERENT = 1  # to all, if the memory is fine-grained
    SYSTEM = 2  # to all


@dataclass(eq=False, slots=True)
class Lane:
    device: int | None  # the GPU whose releases cover it


# For each lane and visibility, the last call that has reached it. Shared, so never changed.
Clock = dict[Lane, tuple[int, int, int]]


def tick(lane: Lane, call: int, visibility: int) -> Clock:
    coherent = call if visibility >= Visibility.COHERENT else NEVER
    return {lane: (call, coherent, call if visibility >= Visibility.SYSTEM else NEVER)}


def last_done(clock: Clock, lane: Lane) -> int:
    """The lane's last call that the clock knows to be done, whether visible or not."""
    return clock.get(lane, (NEVER,))[0]


def merged(ours: Clock, theirs: Clock) -> Clock:
    """Returns `ours` itself if `theirs` adds nothing."""
    if not ours or not theirs or ours is theirs:
        return ours or theirs or ours
    news = {}
    for lane, new in theirs.items():
        old = ours.get(lane)
        if old is None:
            news[lane] = new
        elif new is not old and (new[0] > old[0] or new[1] > old[1] or new[2] > old[2]):
            news[lane] = max(old[0], new[0]), max(old[1], new[1]), max(old[2], new[2])
    return ours | news if news else ours


def released(clock: Clock, device: int, visibility: Visibility) -> Clock:
    """A release flushes its own GPU's caches, and no other's."""
    if visibility is Visibility.DEVICE:
        return clock
    return clock | {
        lane: (done, done, done if visibility is Visibility.SYSTEM else system)
        for lane, (done, _, system) in clock.items()
        if lane.device == device and system < done
    }
