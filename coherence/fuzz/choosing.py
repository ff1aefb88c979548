"""Which drawn programs are worth running, and safe to run."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from coherence.fuzz.calls import replay
from coherence.fuzz.drawing import COMMON_MEMORY, RARE_MEMORY, Dice, Drawing
from coherence.oracle import APIS, analyse, controls, observers
from coherence.program import CaseError, Listing, Program, Variant

MAX_STEPS = 9
TRIES = 200
Predicate = Callable[[Listing], bool]


def variants(
    count: int, seed: int, exclude: Sequence[str] = (), runnable: Predicate | None = None
) -> list[Variant]:
    """Program n of a seed is the same whatever the count; it is drawn on first use."""
    if {*COMMON_MEMORY, *RARE_MEMORY} <= set(exclude):
        raise CaseError("no memory kind is left for random programs; loosen --exclude")

    def fuzz(p: Program, seed: int, n: int) -> None:
        """A random program."""
        replay(program(seed, n, exclude, runnable), p)

    # Of the least depth, so that they run in every suite.
    return [Variant(fuzz, "fuzz", {"seed": seed, "n": n}, "fuzz", "smoke") for n in range(count)]


def program(
    seed: int, n: int, exclude: Sequence[str] = (), runnable: Predicate | None = None
) -> Listing:
    """If the machine can run none of them, the last: it is skipped, with the reason."""
    for listing in islice(_candidates(Dice(f"{seed}/{n}"), exclude), TRIES):
        if runnable is None or runnable(listing):
            break
    return listing


def safe(listing: Listing) -> bool:
    return not any(analyse(listing, api).can_fault for api in APIS)


def _candidates(dice: Dice, exclude: Sequence[str]) -> Iterator[Listing]:
    """The traits are settled first, or redrawing would favour short, plain programs."""
    ordered = dice.chance(0.5)
    while True:
        api, accesses = dice.pick(APIS), dice.pick((2, 2, 3, 3, 4, 4, 5))
        mpi, rare = dice.chance(0.25), dice.chance(0.25)
        for _ in range(TRIES):
            listing = Drawing(dice, exclude, mpi, rare).program(accesses, 0.7 if ordered else 0.4)
            if len(listing.steps) > MAX_STEPS or listing.uses_mpi != mpi:
                continue
            if (_rests_on_an_order if ordered else _racy)(listing, api) and safe(listing):
                break
        if safe(listing):
            yield listing


def _rests_on_an_order(listing: Listing, api: str) -> bool:
    analysis = analyse(listing, api)
    return analysis.ordered and any(control.listing for control in controls(analysis))


def _racy(listing: Listing, api: str) -> bool:
    """With a race that a check can see: not one whose bytes are all written again later."""
    analysis = analyse(listing, api)
    return any(observers(analysis, race, ranks=2) for race in analysis.races)
