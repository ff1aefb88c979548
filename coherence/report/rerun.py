"""The words of the commands that run a stored row again."""

from coherence.report.untested import FAMILIES
from coherence.results.read import RunFile
from coherence.results.rows import Row
from coherence.results.schema import Result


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
    start = [*launcher, "-n", str(run.ranks), "coherence", "run"]
    return {"name": file.path.name, "start": start, "flags": flags, "api": run.api}


def origin(row: Row) -> tuple[str, ...]:
    """A family that the kit lacks is named after the user's file of cases."""
    if isinstance(row, Result) and row.family and row.family not in (*FAMILIES, "fuzz"):
        return "--cases", row.family.removesuffix(".py") + ".py"
    return ()
