"""The words of the commands that run a stored test again."""

from coherence import __version__
from coherence.report.coverage.untested import FAMILIES
from coherence.results.flags import launches, selection_flags, trial_flags
from coherence.results.read import RunFile
from coherence.results.rows import Row
from coherence.results.schema import Flags, Result


def of_run(file: RunFile) -> dict[str, object]:
    """The file goes by its name alone, so that a shared page holds no path."""
    run = file.run
    launcher = ["mpiexec"] if run.simulated else ["srun"]
    if run.nodes > 1 and not run.simulated:
        launcher += ["-N", str(run.nodes)]
    flags = ["--backend", run.backend]
    for quirk in run.quirks:
        flags += ["--quirk", quirk]
    if run.peers != "node":
        flags += ["--peers", run.peers]
    if not run.gates:
        flags.append("--no-gates")
    if run.suite != "default":
        flags += ["--suite", run.suite]
    given = (launches(file) or [Flags()])[-1]
    chosen = selection_flags(given)
    # The test's id replaces -k and --family. That of a random program holds what was excluded.
    flags += [*([] if given.fuzz else chosen["exclude"]), *trial_flags(given)]
    start = [*launcher, "-n", str(run.ranks), "coherence", "run"]
    return {
        "name": file.path.name,
        "start": start,
        "flags": flags,
        "cases": chosen["cases"],
        "recorded": run.flags is not None,
        "api": run.api,
        "otherKit": "" if run.kit == __version__ else run.kit,
    }


def origin(row: Row) -> tuple[str, ...]:
    """Guesses --cases for a run with no recorded flags: a user's family has its file's name."""
    if isinstance(row, Result) and row.family and row.family not in (*FAMILIES, "fuzz"):
        return "--cases", row.family.removesuffix(".py") + ".py"
    return ()
