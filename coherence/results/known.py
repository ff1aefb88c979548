"""Faults that a site has accepted for now, and which tests each entry names."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Literal

from coherence.results.facets import COMPONENT, RUNTIME, stack_facets
from coherence.results.grouping import grouped
from coherence.results.rows import FAILURES, Row, case_of, outcome
from coherence.results.schema import Run
from coherence.results.symptoms import Symptom

Verdict = Literal[
    "violation", "crashed", "hung", "error",
    "exposed", "returns early", "varies", "inconclusive", "skipped",
    "race", "possible",
]  # fmt: skip


@dataclass(frozen=True)
class KnownFault:
    """One `[[known]]` table. It has one of `id`, `cause` and `vendor_bug`."""

    id: str  # a test's or a finding's whole id, or a case's name
    reason: str
    verdict: str = "violation"
    versions: tuple[str, ...] = ()  # none means all
    ticket: str = ""
    until: date | None = None  # the last day on which it holds
    expired: bool = False
    line: int = 0  # in its file
    cause: str = ""  # a symptom's name
    facts: tuple[tuple[str, tuple[str, ...]], ...] = ()  # the values that each may have
    vendor_bug: str = ""

    @property
    def subject(self) -> str:
        return self.id or self.cause or self.vendor_bug

    def names(self, symptom: Symptom) -> bool:
        """By its cause or its vendor bug."""
        if self.vendor_bug:
            return symptom.vendor is not None and symptom.vendor.id == self.vendor_bug
        return bool(self.cause) and self.cause == symptom.name and not self.beyond(symptom)

    def beyond(self, symptom: Symptom) -> list[tuple[str, str]]:
        """The symptom's facts that this entry does not list."""
        found = symptom.facts
        return [(key, found[key]) for key, listed in self.facts if found[key] not in ("", *listed)]

    def holds_on(self, run: Run) -> bool:
        if not self.versions:
            return True
        names = version_names(run)
        return any(_same_version(wanted, name) for wanted in self.versions for name in names)


class Known:
    """The entries of one file. Each method gives an expired entry only if no other fits."""

    def __init__(self, entries: Iterable[KnownFault] = ()) -> None:
        self.entries = list(entries)
        self._by_id = grouped(self.entries, lambda entry: entry.id)

    def fitting(
        self, row: Row, run: Run, verdict: str = "", symptom: Symptom | None = None
    ) -> list[KnownFault]:
        """`verdict` replaces the test's own, for a crash that a retry has covered up."""
        verdict = verdict or outcome(row)
        # The worst rank gives the verdict, and must not hide that another rank failed.
        if any(name in FAILURES and name != verdict for name in row.shares):
            return []
        names = dict.fromkeys((row.id, case_of(row)))
        named = [entry for name in names for entry in self._by_id.get(name, ()) if name]
        if symptom:
            named += [entry for entry in self._by_id.get("", ()) if entry.names(symptom)]
        found = [one for one in named if one.verdict == verdict and one.holds_on(run)]
        # A wider entry must not outlast the date that was set for this test.
        return [one for one in found if one.id == row.id] or found

    def entry_for(self, row: Row, run: Run, verdict: str = "") -> KnownFault | None:
        return _best(self.fitting(row, run, verdict))

    def entry_for_symptom(self, symptom: Symptom, run: Run) -> KnownFault | None:
        return _best(self.fitting(symptom.row, run, symptom=symptom))

    def excuses(self, row: Row, run: Run, verdict: str = "") -> bool:
        entry = self.entry_for(row, run, verdict)
        return entry is not None and not entry.expired

    def entry_for_finding(self, name: str, certainty: str) -> KnownFault | None:
        """An audit records no version, so an entry that is limited to some never fits."""
        verdicts = ("violation", "race") if certainty == "race" else (certainty,)
        named = self._by_id.get(name, ())
        return _best(one for one in named if one.verdict in verdicts and not one.versions)


NOTHING_KNOWN = Known()


def version_names(run: Run) -> list[str]:
    """What `versions` may hold: "6.3.3", "ROCm 6.3.3", "UCX 1.17.0" or "cray-mpich/8.1.28"."""
    stack = run.stack
    loaded = [
        facet.says(value)
        for facet, value in stack_facets(stack).items()
        if facet.rank in (RUNTIME, COMPONENT)
    ]
    return [*filter(None, [stack.version]), *loaded, *stack.modules]


def _same_version(wanted: str, name: str) -> bool:
    wanted, name = wanted.lower(), name.lower()
    return f"{name}.".startswith(wanted[:-1]) if wanted.endswith(".*") else name == wanted


def _best(entries: Iterable[KnownFault]) -> KnownFault | None:
    return min(entries, key=lambda entry: entry.expired, default=None)
