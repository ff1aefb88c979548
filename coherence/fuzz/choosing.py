"""Which drawn programs are worth running, and safe to run."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from coherence.fuzz.calls import replay
from coherence.fuzz.drawing import COMMON_MEMORY, RARE_MEMORY, Dice, Drawing
from coherence.fuzz.drawing_mpi import FullDrawing
from coherence.oracle import APIS, Analysis, analyse, observers
from coherence.oracle.controls import each_control
from coherence.program import CaseError, Listing, Program, Variant

MAX_STEPS = 9  # without a graph's nodes
TRIES = 200
KINDS = (*COMMON_MEMORY, *RARE_MEMORY)
# With the share of programs that use MPI. The basic ones never change, so baselines stay valid.
DRAWINGS = {"basic": (Drawing, 0.25), "all": (FullDrawing, 0.35)}
STEPS = tuple(DRAWINGS)
ID = re.compile(
    r"fuzz\[(steps=(?P<steps>all),)?(without=(?P<without>[a-z+]+),)?(draw=(?P<draw>\d{1,3}),)?"
    r"seed=(?P<seed>-?\d{1,99}),n=(?P<n>\d{1,9})\]"
)
Predicate = Callable[[Listing], bool]


def variants(count: int, seed: int, exclude: Sequence[str] = ()) -> list[Variant]:
    """Program n of a seed is the same whatever the count; it is drawn on first use."""
    if set(KINDS) <= set(exclude):
        raise CaseError("no memory kind is left for random programs; loosen --exclude")
    return [
        _variant({"seed": seed, "n": n}, partial(program, seed, n, exclude)) for n in range(count)
    ]


def program(
    seed: int, n: int, exclude: Sequence[str] = (), draw: int = 0, steps: str = "basic"
) -> Listing:
    return next(islice(_candidates(seed, n, exclude, steps), draw, None))


def drawn(
    seed: int, n: int, exclude: Sequence[str], runnable: Predicate, steps: str = "basic"
) -> Variant:
    """The first draw that the machine can run, or else the last, which is skipped with the reason.

    Its id holds all that it takes to draw the program again on any machine.
    """
    for draw, listing in enumerate(_candidates(seed, n, exclude, steps)):
        if runnable(listing) or draw == TRIES - 1:
            break
    return _variant(_axes(seed, n, exclude, draw, steps), lambda: listing)


def named(name: str) -> Variant | None:
    if not (found := ID.fullmatch(name)):
        return None
    seed, n, draw = (int(found[axis] or 0) for axis in ("seed", "n", "draw"))
    exclude = (found["without"] or "").split("+")
    place = seed, n, exclude, draw, found["steps"] or "basic"
    variant = _variant(_axes(*place), partial(program, *place))
    possible = draw < TRIES and not set(KINDS) <= set(exclude)
    return variant if possible and variant.id == name else None


def plain_id(text: str) -> str:
    """Of the place in the draw: without what depends on the machine and on the flags."""
    return re.sub(r"(steps|without|draw)=[^,]*,", "", text)


def _axes(seed: int, n: int, exclude: Sequence[str], draw: int, steps: str) -> dict[str, object]:
    without = "+".join(kind for kind in KINDS if kind in exclude)
    axes = {"steps": steps != "basic" and steps, "without": without, "draw": draw}
    return {**{name: value for name, value in axes.items() if value}, "seed": seed, "n": n}


def _variant(axes: dict[str, object], listing: Callable[[], Listing]) -> Variant:
    def fuzz(p: Program, **_: object) -> None:
        """A random program."""
        replay(listing(), p)

    # Of the least depth, so that it runs in every suite.
    return Variant(fuzz, "fuzz", axes, "fuzz", "smoke", drawn=listing)


def safe(listing: Listing) -> bool:
    unmaps = any(access.unmaps for step in listing.steps for access in step.accesses)
    return not unmaps or not any(_races_with_a_free(analyse(listing, api)) for api in APIS)


def _races_with_a_free(analysis: Analysis) -> bool:
    """A pool's free may also be overtaken by the next owner of its pages."""
    firsts = (each.accesses[0] for each in analysis.every if each.racy)
    return analysis.can_fault or any(first.pooled and first.unmaps for first in firsts)


def _candidates(seed: int, n: int, exclude: Sequence[str], steps: str) -> Iterator[Listing]:
    """The traits are settled first, or redrawing would favour short, plain programs."""
    dice = Dice(f"{seed}/{n}")
    ordered, (drawing, mpi_share) = dice.chance(0.5), DRAWINGS[steps]
    care = 0.7 if ordered else 0.4
    while True:
        api, accesses = dice.pick(APIS), dice.pick((2, 2, 3, 3, 4, 4, 5))
        mpi, rare = dice.chance(mpi_share), dice.chance(0.25)
        for _ in range(TRIES):
            listing = valid(partial(drawing, dice, exclude, mpi, rare), accesses, care)
            length = sum(not step.in_graph for step in listing.steps)
            if length > MAX_STEPS or listing.uses_mpi != mpi:
                continue
            if (_rests_on_an_order if ordered else _racy)(listing, api) and safe(listing):
                break
        if safe(listing):
            yield listing


def valid(drawing: Callable[[], Drawing], accesses: int, care: float) -> Listing:
    """The first that the builder accepts."""
    while True:
        with suppress(CaseError):
            return drawing().program(accesses, care)


def _rests_on_an_order(listing: Listing, api: str) -> bool:
    analysis = analyse(listing, api)
    lasting = each_control(analysis, overwritten=False)
    return analysis.ordered and any(control.listing for control in lasting)


def _racy(listing: Listing, api: str) -> bool:
    """With a race that a check can see: not one whose bytes are all written again later."""
    analysis = analyse(listing, api)
    return any(observers(analysis, race, ranks=2) for race in analysis.races)
