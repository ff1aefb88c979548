"""`coherence run` on the simulator, and a look at what it left."""

import sys
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess

import launch
from runner.cases import CURSED

HERE = Path(__file__).parent
CASES = HERE / "cases.py"
MPIEXEC = launch.MPIEXEC if launch.MPIEXEC.exists() else "mpiexec"
RUN = sys.executable, "-m", "coherence.run", "--backend", "sim"


@dataclass
class Ran:
    done: CompletedProcess
    out: Path

    @property
    def code(self):
        return self.done.returncode

    @property
    def said(self):
        return self.done.stdout + self.done.stderr

    @property
    def rows(self):
        return launch.results(self.out)

    @property
    def verdicts(self):
        return {name: row["verdict"] for name, row in self.rows.items()}

    def lines(self, kind=None):
        return launch.lines(self.out, kind)


def accident(kind):
    return {"COHERENCE_SIM_ACCIDENT": f"{kind}@{CURSED}"}


def keep(*patterns):
    return [word for pattern in patterns for word in ("-k", pattern)]


def sample_of_the_suite():
    """Leaves out most generated tests, for time. What is left has every call and setting."""
    shapes = "tiny", "small", "page", "medium", "long", "ladder", "large", "last"
    return [word for shape in shapes for word in ("--exclude", f"shape={shape}")]


def run(out, *words, cases=CASES, trials=2, through=("-m", "coherence"), **options):
    words = *(("--cases", cases) if cases else ()), "--trials", trials, "--out", out, *words
    ran = Ran(launch.python(*through, "run", "--backend", "sim", *words, **options), out)
    assert "Traceback" not in ran.said, ran.said
    return ran


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_refused(done, code, *phrases):
    """One message, from one rank, and nothing else."""
    assert (done.returncode, done.stdout) == (code, ""), done.stderr
    assert done.stderr.startswith("coherence: ") and done.stderr.count("coherence: ") == 1
    assert "Traceback" not in done.stderr
    for phrase in phrases:
        assert phrase in done.stderr
