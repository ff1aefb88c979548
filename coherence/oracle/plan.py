"""What a run will do: the chosen tests, their controls and their fixes. Controls come first."""

import gc
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from coherence.facts import Edit
from coherence.oracle import Analysis, Conflict, Control, analyse, controls, fix
from coherence.program import CaseError, Listing, Test
from coherence.program.loading import CALLS


@dataclass(frozen=True)
class Proof:
    """A control, and the id under which its result is stored."""

    control: Control
    id: str | None
    relied_on: Sequence[Conflict] = ()  # as in the control's own entry


@dataclass
class Entry:
    """Plain data, so that rank 0 alone reads case files and every rank has the same plan."""

    id: str
    case: str
    listing: Listing
    family: str = ""
    doc: str = ""
    source: str = ""
    params: dict[str, str] = field(default_factory=dict)
    twin_of: str | None = None
    proofs: list[Proof] = field(default_factory=list)
    relied_on: Sequence[Conflict] = ()  # its races on which some pass rests
    fix: str | None = None
    edits: tuple[Edit, ...] = ()  # the fix

    @property
    def controls(self) -> list[str]:
        return list(dict.fromkeys(proof.id for proof in self.proofs if proof.id))

    def derived(self, suffix: str, listing: Listing) -> "Entry":
        about = self.family, self.doc, self.source, self.params
        return Entry(f"{self.id}~{suffix}", self.case, listing, *about, twin_of=self.id)


@contextmanager
def fewer_collections() -> Iterator[None]:
    """A plan is many small, lasting objects, which the collector would walk again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@fewer_collections()
def plan(
    tests: Sequence[Test], api: str, track: Callable[[list[Entry]], Iterable[Entry]] = iter
) -> list[Entry]:
    """`track` can show the progress through the tests."""
    planner = _Planner(tests, api)
    for entry in track(planner.written):
        try:
            planner.place(entry)
        except CaseError as error:
            raise CaseError(f"{error} (in {entry.id})") from None
    return planner.entries


def fingerprint(entries: Iterable[Entry]) -> str:
    rows = [
        (entry.id, entry.listing.hash, [proof.id for proof in entry.proofs]) for entry in entries
    ]
    return hashlib.sha256(repr(rows).encode()).hexdigest()[:16]


class _Planner:
    def __init__(self, tests: Sequence[Test], api: str) -> None:
        self.api = api
        self.entries: list[Entry] = []
        self.placed: set[str] = set()
        # One list for each hash, which grows as the plan does: equal programs are measured once.
        self.relied_on: dict[str, list[Conflict]] = defaultdict(list)
        self.tests = {test.id: test for test in tests}
        self.written = [
            Entry(v.id, v.case, v.listing, v.family, v.doc, v.source, v.params) for v in tests
        ]
        self.by_hash = {e.listing.hash: e for e in reversed(self.written) if e.family != CALLS}

    def place(self, entry: Entry, analysis: Analysis | None = None) -> None:
        if entry.id in self.placed:
            return
        self.placed.add(entry.id)
        entry.relied_on = self.relied_on[entry.listing.hash]
        if entry.family == CALLS or entry.fix:  # a derived control's fix is its parent
            self.entries.append(entry)
            return
        analysis = analysis or analyse(entry.listing, self.api)
        if analysis.ordered:
            named = [] if entry.twin_of else self.tests[entry.id].controls
            self.prove(entry, [*controls(analysis), *map(Control, named)])
            self.entries.append(entry)
            return
        self.entries.append(entry)
        fixed = fix(analysis)
        derived = self.by_hash.setdefault(fixed.listing.hash, entry.derived("fix", fixed.listing))
        entry.fix, entry.edits = derived.id, fixed.edits
        if derived.twin_of:
            self.place(derived, fixed.analysis if derived.listing is fixed.listing else None)

    def suffixes(self, entry: Entry, wanted: list[Control]) -> dict[str, str]:
        """The controls' suffixes by hash. They must not depend on the selection, or ids would vary.

        A control that is also a test of the case mostly runs under that id, so it comes last.
        """
        test = self.tests[entry.id.partition("~")[0]]
        hashes = list(dict.fromkeys(each.listing.hash for each in wanted if each.listing))
        if len(hashes) > 1:
            hashes.sort(key=lambda one: (one == test.listing.hash, one in test.case_hashes))
        return {one: f"control{n if n > 1 else ''}" for n, one in enumerate(hashes, 1)}

    def prove(self, entry: Entry, wanted: list[Control]) -> None:
        suffixes = self.suffixes(entry, wanted)
        for control in wanted:
            if control.listing is None:
                entry.proofs.append(Proof(control, None))
                continue
            if control.listing.hash not in self.by_hash:
                derived = entry.derived(suffixes[control.listing.hash], control.listing)
                racy = control.race or not analyse(control.listing, self.api).ordered
                derived.fix = entry.id if racy else None
                self.by_hash[control.listing.hash] = derived
            derived = self.by_hash[control.listing.hash]
            relied_on = self.relied_on[control.listing.hash]
            relied_on += [control.race] if control.race else []
            entry.proofs.append(Proof(control, derived.id, relied_on))
            self.place(derived)
