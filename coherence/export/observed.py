"""Describes what a run observed for one test, for a ticket to the vendor.

The text names no user, account, host or path, because the file leaves the site.
"""

import re
from collections.abc import Iterator

from coherence.export.commands import Machine
from coherence.results import endings
from coherence.results.read import RunFile
from coherence.results.rows import Row, outcome
from coherence.results.schema import CallResult, Result, Run, Stack, Tally
from coherence.results.variables import is_digest, stored_values
from coherence.wording.verdicts import MEANINGS


def machine(run: Run) -> Machine:
    """The architecture goes into a shell command, so only a well-formed name is used."""
    arch = re.match(r"gfx[0-9a-f]{3,4}\b", run.placements[0].arch) if run.placements else None
    return Machine(arch[0] if arch else Machine.arch, network=run.peers == "network")


def observed(file: RunFile, row: Row) -> list[str]:
    lines = [*_software_stack(file.run), *_outcome(row)]
    if any(fault.id == row.id for fault in endings.faults(file)):
        lines.append("A rank crashed or hung while it ran this test.")
    hosts = {place.host for place in file.run.placements}
    hosts.update(host for share in row.shares.values() for host in share.hosts)
    for host in filter(None, sorted(hosts, key=len, reverse=True)):  # an error's text can name one
        lines = [re.sub(rf"\bon {re.escape(host)}\b", "on its host", line) for line in lines]
    return lines


def _software_stack(run: Run) -> Iterator[str]:
    stack = run.stack
    if run.simulated:
        yield "SIMULATED: no real GPU gave these results, so they do not show a vendor's bug."
    runtime = f"{stack.runtime or run.backend} {stack.version or ''}".strip()
    gpus = ", ".join(sorted({f"{place.gpu} ({place.arch})" for place in run.placements}))
    when = f", on {run.started[:10]}" if run.started else ""
    yield f"Seen with: {runtime}{gpus and f', {gpus}'}{when}; coherence {run.kit}".strip()
    between = "on different nodes" if run.peers == "network" else "within a node"
    peers = "each its own neighbour" if run.lone_ranks else f"with neighbours {between}"
    yield f"Ranks: {run.ranks}, {peers}. Nodes: {run.nodes}"
    for title, items in (
        ("Versions", [f"{name} {part.version}" for name, part in stack.components.items()]),
        ("Modules", stack.modules),
        ("Variables", list(_variables(stack))),
        ("Simulator's quirks", run.quirks),
    ):
        if items:
            yield f"{title}: {', '.join(items)}"


def _variables(stack: Stack) -> Iterator[str]:
    for name, value in stored_values(stack.environment, stack.swept).items():
        if "/" in stack.environment[name]:
            yield f"{name}=(a path)"
        else:
            yield f"{name}={'(not shown)' if is_digest(value) else value}"


def _outcome(row: Row) -> Iterator[str]:
    verdict = outcome(row)
    yield f"Result: {verdict}. {MEANINGS[verdict]} {row.reason}".strip()
    if isinstance(row, CallResult):
        if row.trials:
            yield (
                f"Rate: {row.call} returned before earlier GPU work had finished in "
                f"{row.early:,} of {row.trials:,} trials"
            )
        return
    if rates := list(_rates(row)):
        yield f"Rate: wrong in {', and in '.join(rates)}"
    if seen := row.evidence:
        yield (
            f"First wrong value: rank {seen.rank} found {seen.found} and expected {seen.expected} "
            f"in {seen.where}: {seen.text}"
        )


def _rates(row: Result) -> Iterator[str]:
    if row.gated.trials:
        yield f"{_share(row.gated)} with the earlier step held back"
    if row.natural.trials:
        yield f"{_share(row.natural)} with no delay"


def _share(tally: Tally) -> str:
    return f"{tally.wrong:,} of {tally.trials:,} trials"
