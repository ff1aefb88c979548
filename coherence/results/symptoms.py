"""Gives each cause of a violation the name that it shares with the other tests of its bug."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from msgspec import structs

from coherence.facts import Cause
from coherence.results.rows import Key, Row, case_of, is_bulk
from coherence.results.schema import Result, Run
from coherence.results.vendor_bugs import VendorBug, vendor_bugs

FACTS = ("calls", "after", "memory", "streams", "tests")  # by which a known fault narrows a cause
# If each way to wait for an event fails, the event itself is at fault.
EVENT_WAITS = {"event-sync", "event-query", "wait-event"}
# These are about a kernel's own fences, and not about the flush that a wait brings.
FENCES = {"kernel-flag", "host-flag"}
# Calls that share their code, so that one bug gives wrong data in several.
FAMILIES = (r"Memset", r"Memcpy", r"kernel", r"MPI_(\w*[Ss]end|I?[Rr]ecv|Start)")


@dataclass(frozen=True)
class Symptom:
    """One cause of one violation. Those with the same `bug` are one bug.

    `name` is a rule's, or "one-rule or another", event-record, invisible-write, wrong-data or
    stray-write. It is empty if the cause is unknown.
    """

    key: Key
    row: Row
    cause: Cause | None  # None if the file stores none
    name: str
    vendor: VendorBug | None = None

    @property
    def call(self) -> str:
        return self.cause.call if self.cause else ""

    @property
    def facts(self) -> dict[str, str]:
        """The call at fault; and of the step that was overtaken or wrong, its call, memory and
        kind of stream; and the test as written. A fact that the file lacks is empty."""
        row, cause = self.row, self.cause
        found = dict.fromkeys(FACTS, "") | {"calls": self.call, "tests": row.id}
        if not isinstance(row, Result):
            return found | {"memory": row.memory.rpartition(" ")[2]}  # a copy's target
        found["tests"] = row.twin_of or row.id
        if cause and 0 < cause.first <= len(row.step_facts):
            step = row.step_facts[cause.first - 1]
            found["after"] = step.call if cause.kind == "rule" else ""
            found["memory"] = step.writes or step.reads
            found["streams"] = "graph" if step.branch else step.stream_kind
        return found

    @property
    def bug(self) -> tuple[str, ...]:
        if self.vendor:
            return ("vendor", self.vendor.id)
        if not self.cause:
            reason = self.row.reason
            return ("reason", reason) if reason else ("case", case_of(self.row))
        if self.cause.kind in ("rule", "stray"):
            return ("cause", self.name)
        family = next((one for one in FAMILIES if re.search(one, self.call)), self.call)
        return (self.cause.kind, family)


def symptoms(violations: list[tuple[Key, Row]], run: Run, passed: list[str]) -> list[Symptom]:
    """`passed` has the ids of the tests that passed."""
    distinct = {(key, row.reason, *row.causes): (key, row) for key, row in violations}
    causes = [(key, row, it) for key, row in distinct.values() for it in row.causes or (None,)]
    names = dict(_names([_suspects(cause) for *_, cause in causes]))
    found = [Symptom(key, row, it, names.get(_suspects(it), "")) for key, row, it in causes]
    for vendor in vendor_bugs().values() if found else ():
        if vendor.can_be_in(run) and not any(_is_listed(test, vendor.fails) for test in passed):
            certain = any(_is_listed(test, vendor.passes) for test in passed)
            found = _with_vendor(found, structs.replace(vendor, certain=certain))
    return found


def _suspects(cause: Cause | None) -> frozenset[str]:
    if not cause:
        return frozenset()
    if cause.kind == "data":
        return frozenset({"wrong-data"})
    if cause.may_be_cached and FENCES.isdisjoint(cause.suspects):
        return frozenset({"invisible-write"})
    return frozenset(cause.suspects)


def _names(causes: list[frozenset[str]]) -> Iterator[tuple[frozenset[str], str]]:
    """Names the fewest suspects that explain all, and first those that some test has pinned."""
    pinned = {rule for suspects in causes if len(suspects) == 1 for rule in suspects}
    while counts := Counter(rule for suspects in causes for rule in sorted(suspects)):
        rule = max(counts, key=lambda rule: (rule in pinned, counts[rule]))
        explained = {suspects for suspects in causes if rule in suspects}
        name = " or ".join(sorted(frozenset.intersection(*explained)))
        if name in EVENT_WAITS and pinned >= EVENT_WAITS:
            name = "event-record"
        yield from ((suspects, name) for suspects in explained)
        causes = [suspects for suspects in causes if rule not in suspects]


def _with_vendor(found: list[Symptom], vendor: VendorBug) -> list[Symptom]:
    """If the same cause also fails a test that the vendor's bug would pass, it is another bug.

    Only facts can tell that of a generated or random test: nobody has listed those that it fails.
    """

    def cause(it: Symptom) -> tuple[str, ...]:
        return (*it.bug, it.call if it.name == "wrong-data" else "")

    fits = [not it.vendor and _looks_like(it, vendor) for it in found]
    alike = {cause(it) for it, fit in zip(found, fits, strict=True) if fit}
    others = (it for it, fit in zip(found, fits, strict=True) if not fit)
    if any(cause(it) in alike and (vendor.facts or _by_hand(it.row)) for it in others):
        return found
    return [replace(it, vendor=vendor) if fit else it for it, fit in zip(found, fits, strict=True)]


def _by_hand(row: Row) -> bool:
    return not is_bulk(row) and case_of(row) != "fuzz"


def _looks_like(it: Symptom, vendor: VendorBug) -> bool:
    row = it.row
    if not isinstance(row, Result):
        return False
    listed = _is_listed(row.twin_of or row.id, vendor.tests)
    if not it.cause:
        step = row.steps[0] if row.steps else ""
        return listed and row.reason in (text.format(step=step) for text in vendor.stored_reasons)
    shown = all(it.facts[key] in values for key, values in vendor.facts.items())
    return it.name == vendor.cause and shown and (listed or bool(vendor.facts))


def _is_listed(test: str, patterns: Iterable[str]) -> bool:
    return any(re.fullmatch(re.escape(one).replace(r"\*", ".*"), test) for one in patterns)
