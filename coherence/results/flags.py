"""A run's recorded flags, as words of a command line."""

from collections.abc import Iterable

from coherence.results.read import RunFile
from coherence.results.schema import Flags, Resumed


def launches(file: RunFile) -> list[Flags]:
    """The flags of the first launch, if recorded, and of each resumed one that changed them."""
    later = [line.flags for line in file.lines if isinstance(line, Resumed)]
    return [file.run.flags, *later] if file.run.flags else later


def selection_flags(flags: Flags) -> dict[str, list[str]]:
    """The flags that choose the tests, by the name of their field."""
    fuzz = _each("--fuzz", [flags.fuzz]) + _each("--seed", [flags.seed])
    return {
        "cases": _each("--cases", flags.cases),
        "fuzz": fuzz if flags.fuzz else [],
        "families": _each("--family", flags.families),
        "keep": _each("-k", flags.keep),
        "exclude": _each("--exclude", flags.exclude),
    }


def trial_flags(flags: Flags) -> list[str]:
    """The flags that change how a test runs, unless they have their default."""
    default = Flags()
    found = ["--dangerous"] if flags.dangerous else []
    if flags.device_mpi != default.device_mpi:
        found += ["--device-mpi", flags.device_mpi]
    if flags.trials:
        found += ["--trials", str(flags.trials)]
    if flags.timeout != default.timeout:
        found += ["--timeout", f"{flags.timeout:g}"]
    return found


def _each(flag: str, values: Iterable[object]) -> list[str]:
    """A value that begins with a dash would be taken for a flag if it stood alone."""
    pairs = ([f"{flag}={v}"] if str(v).startswith("-") else [flag, str(v)] for v in values)
    return [word for pair in pairs for word in pair]
