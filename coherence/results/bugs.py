"""Groups a column's violations by cause, so that one bug is one entry."""

from dataclasses import dataclass

from coherence.facts import Cause
from coherence.results.columns import Column
from coherence.results.grouping import grouped
from coherence.results.known import KnownFault
from coherence.results.rows import Key, Row
from coherence.results.schema import Result
from coherence.results.symptoms import Symptom
from coherence.results.vendor_bugs import VendorBug


@dataclass(frozen=True)
class Bug:
    """A test with two causes belongs to two bugs."""

    keys: list[Key]  # all its tests, the example first
    example: Row  # the shortest test as written, of those that show the cause most exactly
    cause: Cause | None  # of the example; None if the file stores none
    name: str  # of the cause, as a known fault's `cause` has it; "" if there is none
    vendor: VendorBug | None
    known: KnownFault | None  # an entry of the site's, if all its tests are excused of this bug
    symptoms: list[Symptom]


def bugs(column: Column) -> list[Bug]:
    """Those that are not excused come first, and among them those that fail the most tests."""
    groups = grouped(column.symptoms, lambda symptom: symptom.bug)
    found = [_bug(sorted(group, key=clearest_first), column) for group in groups.values()]
    return sorted(found, key=lambda bug: (bug.known is not None, -len(bug.keys)))


def _bug(group: list[Symptom], column: Column) -> Bug:
    example = group[0]
    entries = [column.known.entry_for_symptom(it, column.run) for it in group]
    return Bug(
        keys=list(dict.fromkeys(it.key for it in group)),
        example=example.row,
        cause=example.cause,
        name=example.name,
        vendor=example.vendor,
        known=entries[0] if all(entry and not entry.expired for entry in entries) else None,
        symptoms=group,
    )


def clearest_first(it: Symptom) -> tuple[int, ...]:
    suspects = sum(len(cause.suspects) for cause in it.row.causes) > 1
    if not isinstance(it.row, Result):
        return (suspects, 2)
    unusual = it.facts["after"] not in ("kernel", "")
    return (suspects, it.row.twin_of is not None, len(it.row.steps), unusual)
