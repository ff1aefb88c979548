"""Tells runs apart by where they ran."""

from collections.abc import Iterable

from coherence.results.read import RunFile
from coherence.results.schema import Run


def hosts_of(file: RunFile) -> set[str]:
    return {at.host for at in file.run.placements}


def host_of(file: RunFile) -> str:
    """Empty unless the run had one node."""
    hosts = hosts_of(file)
    return hosts.pop() if file.run.nodes == 1 and len(hosts) == 1 else ""


def separate_runs(files: Iterable[RunFile]) -> dict[tuple[str, ...], list[RunFile]]:
    """The steps of each run, by its hosts. Where those ran several, the file is named too."""
    found = {}
    for hosts, own in _by_hosts(files).items():
        runs: list[list[RunFile]] = []
        for file in sorted(own, key=lambda file: file.run.started):
            if runs and not any(_repeats(step, file) for step in runs[-1]):
                runs[-1].append(file)
            else:
                runs.append([file])
        for number, steps in enumerate(runs, 1):
            which = f" (its run {number}, {steps[0].path.name})" if runs[1:] else ""
            found[(*hosts[:-1], hosts[-1] + which)] = steps
    return found


def _repeats(earlier: RunFile, later: RunFile) -> bool:
    """The steps of a job share its id, or else differ in how they were launched."""

    def launch(run: Run) -> tuple[object, ...]:
        return run.peers, run.ranks, run.nodes, [at.visible for at in run.placements]

    one_job = earlier.run.job and earlier.run.job == later.run.job
    return not one_job and launch(earlier.run) == launch(later.run)


def _by_hosts(files: Iterable[RunFile]) -> dict[tuple[str, ...], list[RunFile]]:
    """Runs that share a host stay together. Those that record none are left out."""
    groups: list[tuple[set[str], list[RunFile]]] = []
    for file in filter(hosts_of, files):
        hosts, runs = hosts_of(file), [file]
        apart = []
        for others, theirs in groups:
            if hosts.isdisjoint(others):
                apart.append((others, theirs))
            else:
                hosts, runs = hosts | others, theirs + runs
        groups = [*apart, (hosts, runs)]
    return {tuple(sorted(hosts)): runs for hosts, runs in groups}
