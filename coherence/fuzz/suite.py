"""The random programs of the default suite. They are the same on every machine."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from coherence.fuzz.calls import replay
from coherence.fuzz.choosing import valid
from coherence.fuzz.draft import Dice
from coherence.fuzz.drawing import Drawing
from coherence.oracle import APIS, analyse
from coherence.oracle.controls import each_control, unseen_orderings
from coherence.program import Listing, Program, Span, Test, flows
from coherence.program.effects import Op
from coherence.program.memory import DEVICE_MEMORY, MEMORY

FAMILY = "random"
MOST_STEPS, MOST_CONTROLS = 10, 3
CARE = 0.8


class Profile(NamedTuple):
    """Programs are drawn by what they need, so that most machines can run most of them."""

    programs: int
    mpi: bool = False
    exclude: Sequence[str] = ()
    rare: bool = False  # a second GPU, AMD's kinds of memory, or a CPU that reads device memory
    unproven_on_hip: bool = False


PROFILES = {
    "one_gpu": Profile(80),
    "mpi": Profile(8, mpi=True, exclude=DEVICE_MEMORY),
    # From HIP 7.0, MPI can crash on pool memory.
    "gpu_aware_mpi": Profile(20, mpi=True, exclude=["pool"]),
    "more_hardware": Profile(12, rare=True),
    "running_kernels": Profile(6, unproven_on_hip=True),
    "rccl": Profile(4, mpi=True, exclude=sorted(set(MEMORY) - {"device"}), unproven_on_hip=True),
}


class _OrdinaryCalls(Drawing):
    """Favours copies, memsets and the CPU's own accesses, on each kind of memory alike."""

    def _buffer(self) -> Span:
        self.kinds = dict.fromkeys(self.kinds, 1) | (
            {"device": 2} if "device" in self.kinds else {}
        )
        return super()._buffer()

    def _kinds(self) -> dict[Callable[[Span, Span], bool], float]:
        ordinary = self._memcpy, self._memcpy_2d, self._memset, self._fill, self._on_host
        return {
            way: weight * (2 if way in ordinary else 1) for way, weight in super()._kinds().items()
        }


def suite_tests() -> list[Test]:
    """Each is drawn on first use."""
    return [
        Test(
            random,
            FAMILY,
            {"needs": needs, "n": n},
            FAMILY,
            depth="full" if profile.unproven_on_hip else "default",
            drawn=partial(_program, needs, n),
            default_on="cuda" if profile.unproven_on_hip else None,
        )
        for needs, profile in PROFILES.items()
        for n in range(profile.programs)
    ]


def random(p: Program, needs: str, n: int) -> None:
    """A correct random program, for a combination of calls that no other test names."""
    replay(_program(needs, n), p)


@cache
def _program(needs: str, n: int) -> Listing:
    dice, profile = Dice(f"{needs}/{n}"), PROFILES[needs]
    drawing = partial(_OrdinaryCalls, dice, profile.exclude, profile.mpi, profile.rare)
    while True:
        listing = valid(drawing, dice.pick((3, 3, 4, 4, 5)), CARE)
        if _fits(listing, profile) and _provable(listing):
            return listing


def _fits(listing: Listing, profile: Profile) -> bool:
    kinds = {buffer.memory for buffer in listing.buffers}
    rare = listing.devices[1:] or any(MEMORY[kind].hip_only for kind in kinds)
    return (
        sum(not step.in_graph for step in listing.steps) <= MOST_STEPS
        and (listing.uses_mpi, bool(rare)) == (profile.mpi, profile.rare)
        and unproven_on_hip(listing) == profile.unproven_on_hip
        and any(listing.doing({Op.RCCL})) == (profile.mpi and profile.unproven_on_hip)
        # MPI may keep a mapping of a freed buffer, which can take a node down.
        and not (listing.uses_mpi and listing.freed)
    )


def unproven_on_hip(listing: Listing) -> bool:
    """Whether it has a step that the written cases leave to `--suite full` on HIP."""
    return bool(listing.kernels) or any(listing.doing({Op.RCCL})) or any(listing.flowing(flows.Add))


def _provable(listing: Listing) -> bool:
    """Whether it is correct on each API, and a few delays can show all its waits to matter."""
    analyses = []
    for api in APIS:
        analyses.append(analyse(listing, api))
        if not analyses[-1].ordered:
            return False
    for analysis in analyses:
        controls = list(islice(each_control(analysis), MOST_CONTROLS + 1))
        forced = all(each.race and each.race.gate != "none" for each in controls)
        if not 0 < len(controls) <= MOST_CONTROLS or not forced or unseen_orderings(analysis):
            return False
    return True
