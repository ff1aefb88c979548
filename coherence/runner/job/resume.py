"""What an unfinished results file says is left to do."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from coherence.errors import InputError
from coherence.results.compare import stack_differences
from coherence.results.read import RunFile
from coherence.results.rows import outcome
from coherence.results.schema import Fault, Reached, Run, Stalled, Start, Verdict

ATTEMPTS = 2  # the first death may have been the job's time limit
OPENING = b'{"type":"run",'


@dataclass
class ResumeState:
    done: dict[str, str] = field(default_factory=dict)  # verdicts by id
    attempts: Counter[str] = field(default_factory=Counter)
    reached: dict[str, str] = field(default_factory=dict)
    stalled: dict[str, float] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    finished: bool = False

    @classmethod
    def of(cls, file: RunFile | None) -> "ResumeState":
        if file is None:
            return cls()
        past = cls({row.id: outcome(row) for row in file.rows}, finished=file.finished)
        for line in file.lines:
            match line:
                case Start():
                    past.attempts[line.id] += 1
                    past.stalled.pop(line.id, None)
                case Reached():
                    past.reached[line.id] = line.step
                case Stalled():
                    past.stalled[line.id] = line.seconds
                case Fault():
                    past.faults[line.id] = line.text
        return past

    def fate(self, name: str) -> tuple[Verdict, str] | None:
        """The verdict on a test that has used up its attempts; None if it has not."""
        if self.attempts[name] < ATTEMPTS:
            return None
        where = self.reached.get(name, "its set-up")
        if name in self.stalled:
            return "hung", f"no answer for {self.stalled[name]:g} s, in {where}"
        cause = self.faults.get(name, "no fault was recorded")
        return "crashed", f"a rank died in two attempts, the second time in {where}: {cause}"


def has_torn_header(path: Path) -> bool:
    """Whether the file holds only part of a first line, so that removing it loses nothing."""
    try:
        with path.open("rb") as stream:
            start = stream.readline(1 << 24)
    except OSError:
        return False
    return OPENING.startswith(start[: len(OPENING)]) and not start.endswith(b"\n")


def remove_if_torn(path: Path) -> None:
    with suppress(OSError):  # creating the file anew will say what is in the way
        if has_torn_header(path):
            path.unlink()


def check_same(file: RunFile, now: Run) -> None:
    old = file.run
    settings = {
        "back end": (old.backend, now.backend),
        "number of ranks": (old.ranks, now.ranks),
        "--peers": (old.peers, now.peers),
        "label": (old.label, now.label),
        "quirks": (old.quirks, now.quirks),
        "use of delays": (old.gates, now.gates),
        "capabilities": (old.capabilities, now.capabilities),
        "catalogue or selection": (old.catalogue, now.catalogue),
    }
    differences = [f"{what}: {a} then, {b} now" for what, (a, b) in settings.items() if a != b]
    if differences := list(dict.fromkeys(stack_differences(old, now) + differences)):
        raise InputError(
            "\n  ".join([f"cannot resume {file.path}: it is from another run.", *differences])
            + "\nRepeat the first command on the same software stack, "
            "or choose another --out."
        )
