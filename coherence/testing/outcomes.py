"""What a run showed of one test, with the programs that the kit derived from it."""

from dataclasses import dataclass

from coherence.program import Test
from coherence.results import endings
from coherence.results.read import RunFile
from coherence.results.rows import FAILURES
from coherence.results.schema import Result, Run, Stalled, Verdict
from coherence.wording.verdicts import MEANINGS


@dataclass(frozen=True)
class VariantResult:
    """`row` and `run` are lines of a results file, as docs/reference.md describes them."""

    id: str
    verdict: Verdict
    text: str
    row: Result | None = None
    run: Run | None = None

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        """True only for a pass. Without this, `assert result` would always succeed."""
        return self.passed

    def __str__(self) -> str:
        mark = " (simulated)" if self.run and self.run.simulated else ""
        return f"{self.id}: {self.verdict}{mark}: {self.text}"


def judged(test: Test, file: RunFile, ending: str = "") -> VariantResult:
    """`ending` says how the last launch ended, if badly."""
    key = test.id, test.listing.hash
    own = next((row for row in file.results if (row.id, row.hash) == key), None)
    return VariantResult(test.id, *_verdict(test.id, own, file, ending), own, file.run)


def _verdict(name: str, own: Result | None, file: RunFile, ending: str) -> tuple[Verdict, str]:
    derived = [row for row in file.results if row.id.startswith(f"{name}~")]
    for row in filter(None, [own, *derived]):
        if row.verdict in ("violation", *FAILURES):
            lead = "" if row is own else f"in {row.id}, which the kit derived from it: "
            return row.verdict, lead + _words(row)
    # A retry that goes well does not take a crash back. One between tests counts against all.
    names = {"", name, *(row.id for row in derived)}
    for fault in endings.faults(file):
        if fault.id in names:
            if isinstance(fault, Stalled):
                return "hung", f"no answer for {fault.seconds:g} s in {fault.id}"
            return "crashed", f"a rank died in {fault.id or 'this run'}: {fault.text}"
    if names.intersection(endings.interruptions(file)):
        return "crashed", "a rank was killed during the run, and recorded no cause"
    if ending or not file.finished:
        return "crashed", f"the run did not end well: {ending or 'it is unfinished'}"
    if own is None:
        return "error", "it did not run. All ranks must run the same cases, in the same order"
    return own.verdict, _words(own)


def _words(row: Result) -> str:
    if row.verdict == "skipped":
        return row.reason or MEANINGS[row.verdict]
    lines = [MEANINGS[row.verdict]]
    if row.reason:
        lines.append(f"Why: {row.reason.rstrip('.')}.")
    if seen := row.evidence:
        lines.append(
            f"First wrong value: rank {seen.rank} found {seen.found} for {seen.expected} in "
            f"{seen.where}: {seen.text}."
        )
    if row.advice:
        lines.append(f"Fix: {row.advice}")
    return "\n".join(lines)
