"""Which drawn programs are worth running, and safe to run."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from coherence.fuzz.calls import replay
from coherence.fuzz.draft import COMMON_MEMORY, RARE_MEMORY, Dice
from coherence.fuzz.drawing import Drawing
from coherence.oracle import APIS, Analysis, analyse, observers
from coherence.oracle.controls import each_control
from coherence.program import CaseError, Listing, Program, Test

MAX_STEPS = 9  # without a graph's nodes
TRIES = 200
KINDS = (*COMMON_MEMORY, *RARE_MEMORY)
MPI_SHARE = 0.35
ID = re.compile(
    r"fuzz\[(without=(?P<without>[a-z+]+),)?(draw=(?P<draw>\d{1,3}),)?"
    r"seed=(?P<seed>-?\d{1,99}),n=(?P<n>\d{1,9})\]"
)
Predicate = Callable[[Listing], bool]


def random_tests(count: int, seed: int, exclude: Sequence[str] = ()) -> list[Test]:
    """Program n of a seed is the same whatever the count; it is drawn on first use."""
    if set(KINDS) <= set(exclude):
        raise CaseError("no memory kind is left for random programs; loosen --exclude")
    return [_test({"seed": seed, "n": n}, partial(program, seed, n, exclude)) for n in range(count)]


def program(seed: int, n: int, exclude: Sequence[str] = (), draw: int = 0) -> Listing:
    return next(islice(_candidates(seed, n, exclude), draw, None))


def drawn(seed: int, n: int, exclude: Sequence[str], runnable: Predicate) -> Test:
    """The first draw that the machine can run, or else the last, which is skipped with the reason.

    Its id holds all that it takes to draw the program again on any machine.
    """
    for draw, listing in enumerate(_candidates(seed, n, exclude)):
        if runnable(listing) or draw == TRIES - 1:
            break
    return _test(_axes(seed, n, exclude, draw), lambda: listing)


def named(name: str) -> Test | None:
    if not (found := ID.fullmatch(name)):
        return None
    seed, n, draw = (int(found[axis] or 0) for axis in ("seed", "n", "draw"))
    exclude = (found["without"] or "").split("+")
    place = seed, n, exclude, draw
    test = _test(_axes(*place), partial(program, *place))
    possible = draw < TRIES and not set(KINDS) <= set(exclude)
    return test if possible and test.id == name else None


def plain_id(text: str) -> str:
    """The id without the parts that depend on the machine and on --exclude."""
    return re.sub(r"(without|draw)=[^,]*,", "", text)


def _axes(seed: int, n: int, exclude: Sequence[str], draw: int) -> dict[str, object]:
    without = "+".join(kind for kind in KINDS if kind in exclude)
    axes = {"without": without, "draw": draw}
    return {**{name: value for name, value in axes.items() if value}, "seed": seed, "n": n}


def _test(axes: dict[str, object], listing: Callable[[], Listing]) -> Test:
    def fuzz(p: Program, **_: object) -> None:
        """A random program."""
        replay(listing(), p)

    # In the smoke suite, so that every suite runs it.
    return Test(fuzz, "fuzz", axes, "fuzz", "smoke", drawn=listing)


def safe(listing: Listing) -> bool:
    unmaps = any(access.unmaps for step in listing.steps for access in step.accesses)
    return not unmaps or not any(_races_with_a_free(analyse(listing, api)) for api in APIS)


def _races_with_a_free(analysis: Analysis) -> bool:
    """A pool's free may also be overtaken by the next owner of its pages."""
    firsts = (each.accesses[0] for each in analysis.every if each.racy)
    return analysis.can_fault or any(first.pooled and first.unmaps for first in firsts)


def _candidates(seed: int, n: int, exclude: Sequence[str]) -> Iterator[Listing]:
    """Whether it is racy and uses MPI is drawn first, or short programs would win."""
    dice = Dice(f"{seed}/{n}")
    ordered = dice.chance(0.5)
    care = 0.7 if ordered else 0.4
    while True:
        api, accesses = dice.pick(APIS), dice.pick((2, 2, 3, 3, 4, 4, 5))
        mpi, rare = dice.chance(MPI_SHARE), dice.chance(0.25)
        for _ in range(TRIES):
            listing = valid(partial(Drawing, dice, exclude, mpi, rare), accesses, care)
            length = sum(not step.in_graph for step in listing.steps)
            if length > MAX_STEPS or listing.uses_mpi != mpi:
                continue
            if (_rests_on_an_order if ordered else _racy)(listing, api) and safe(listing):
                break
        if safe(listing):
            yield listing


def valid(drawing: Callable[[], Drawing], accesses: int, care: float) -> Listing:
    """The first program that the builder accepts."""
    while True:
        with suppress(CaseError):
            return drawing().program(accesses, care)


def _rests_on_an_order(listing: Listing, api: str) -> bool:
    analysis = analyse(listing, api)
    lasting = each_control(analysis, overwritten=False)
    return analysis.ordered and any(control.listing for control in lasting)


def _racy(listing: Listing, api: str) -> bool:
    """Whether it has a race that a check can see, and that no later write hides."""
    analysis = analyse(listing, api)
    return any(observers(analysis, race, ranks=2) for race in analysis.races)
