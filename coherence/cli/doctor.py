"""Checks that a job is set up correctly, and prints a fix for each fault.
Start it with the launcher and the modules that `coherence run` will have.
It exits with 0 if the job is ready, and with 3 if it is not.

Examples:
  # Check a job that should have ROCm 6.2.4 and a GPU-aware MPI.
  srun -n 8 coherence doctor --expect-rocm 6.2.4 --require device-mpi
"""

import argparse
from textwrap import indent

from coherence.cli import options
from coherence.errors import Exit, NotReady
from coherence.runner.job.doctor import Doctor
from coherence.runner.job.session import START_UP
from coherence.runner.job.watchdog import Watchdog
from coherence.site import rocm
from coherence.site.checks import CheckResult
from coherence.site.launcher import launcher_rank
from coherence.site.stack import under_emulator

MARGIN = " " * 26


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_machine(parser)


def main(args: argparse.Namespace) -> int:
    expected = None if args.expect_rocm is None else rocm.parse_version(args.expect_rocm)
    doctor = Doctor(args.backend, args.quirk, args.require, expected, args.device_mpi)
    fatal = []

    def say(text: str) -> None:
        if doctor.leader:
            print(text, flush=True)

    def show(finding: CheckResult) -> None:
        if finding.level == "fatal":
            fatal.append(finding.name)
        text = finding.found + (finding.fix and f"\nfix: {finding.fix}")
        say(f"{finding.level:<9}{finding.name:<17}{indent(text, MARGIN).lstrip()}")

    with Watchdog() as watchdog:
        message = f"coherence: the next check gave no answer for {START_UP:g} s."
        watchdog.allow(START_UP, "" if launcher_rank() else message)
        doctor.examine(show)
    say("\nLoaded:")
    for name, part in doctor.stack.components.items():
        say(f"  {name:<15}{part.version}  {part.path}".rstrip())
    for name, value in doctor.stack.environment.items():
        say(f"  {name}={value}")
    if fatal:
        raise NotReady(f"this job is not ready; see {', '.join(fatal)}.")
    if under_emulator():
        say("\nReady, on AMD's emulator: results will be marked as emulated.")
    elif doctor.stack.runtime == "simulator":
        say("\nReady, on the simulator.")
    else:
        say("\nReady.")
    return Exit.OK
