"""Checks the options of the Python functions and of pytest, as argparse does for a command."""

from collections.abc import Collection

from coherence.errors import InputError
from coherence.gpu import BACKENDS
from coherence.gpu.sim import quirks
from coherence.program.cases import SUITES
from coherence.runner.job.inputs import Options
from coherence.runner.rank.capabilities import DEVICE_MPI, REQUIREMENTS


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{value!r} is no {what}; choose from {', '.join(choices)}")


def check(options: Options) -> None:
    check_choice("back end", options.backend, BACKENDS)
    check_choice("suite", options.selection.suite, SUITES)
    check_choice("setting for device pointers in MPI", options.device_mpi, DEVICE_MPI)
    for names in options.quirks, options.require:
        if isinstance(names, str):
            raise InputError(f"give a list of names, as in [{names!r}]")
    for name in options.require:
        check_choice("requirement", name, REQUIREMENTS)
    if options.quirks and options.backend != "sim":
        raise InputError("quirks belong to the simulator; choose the back end sim")
    if options.quirks:
        quirks.chosen(options.quirks)  # refuses an unknown name
    trials, timeout = options.trials, options.timeout
    if trials is not None and not (isinstance(trials, int) and trials >= 1):
        raise InputError(f"the trials are a whole number of 1 or more, not {trials!r}")
    if not (isinstance(timeout, int | float) and 0 < timeout < 1e8):
        raise InputError(f"the timeout is a number of seconds above 0, not {timeout!r}")
