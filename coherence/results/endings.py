"""How the launches of a run ended, if not with its last test."""

from collections.abc import Iterator

from coherence.results.read import RunFile
from coherence.results.rows import Row, outcome
from coherence.results.schema import CallResult, Fault, Interrupted, Result, Stalled, Start


def faults(file: RunFile) -> list[Fault | Stalled]:
    """A retry that passes does not take these back."""
    return [line for line in file.lines if isinstance(line, Fault | Stalled)]


def struck(file: RunFile, fault: Fault | Stalled) -> tuple[Row, str] | None:
    """The test that was running, if it has a result, and the verdict that the fault stands for."""
    row = next((row for row in file.rows if row.id == fault.id), None)
    return (row, "hung" if isinstance(fault, Stalled) else "crashed") if row else None


def outcomes(file: RunFile) -> Iterator[tuple[Row, str]]:
    """All that happened to each test: also a second result, and a crash before a good retry."""
    for line in file.lines:
        if isinstance(line, Row):
            yield line, outcome(line)
        elif isinstance(line, Fault | Stalled) and (hit := struck(file, line)):
            yield hit


def interruptions(file: RunFile) -> list[str]:
    """The running test, or "", at each end with no recorded fault after which the run went on."""
    found: list[str] = []
    in_flight = None
    for line in file.lines:
        match line:
            case Start():
                # The only trace of an end in files that have no `interrupted` lines.
                if in_flight is not None and not file.doubled:
                    found.append(in_flight)
                in_flight = line.id
            case Interrupted():
                found.append(line.id)
                in_flight = None
            case Fault() | Stalled() | Result() | CallResult():
                in_flight = None
    return found
