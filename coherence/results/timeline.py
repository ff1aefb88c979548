"""The columns of `--history`: one for each run, in order of time."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

from coherence.results.columns import Column
from coherence.results.hosts import host_of
from coherence.results.read import RunFile

UNDATED = datetime.min.replace(tzinfo=UTC)


def started(file: RunFile) -> datetime:
    try:
        time = datetime.fromisoformat(file.run.started)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return UNDATED


def by_run(stacks: Sequence[Column]) -> list[Column]:
    """Splits each stack's column, and adds the time to its name, and the host if those differ."""
    found = []
    several = len({host_of(file) for stack in stacks for file in stack.files} - {""}) > 1
    for stack in stacks:
        for files in _runs(stack):
            column = Column.of(*files, known=stack.known)
            host = host_of(files[0])
            unsaid = several and host and host not in stack.name
            column.name = f"{stack.name}, {host}" if unsaid else stack.name
            found.append(column)
    found.sort(key=lambda column: started(column.files[0]))
    for column, stamp in zip(found, _stamps([started(c.files[0]) for c in found]), strict=True):
        column.name += f", {stamp}"
    return found


def _runs(stack: Column) -> list[list[RunFile]]:
    runs: list[list[RunFile]] = []
    for file in sorted(stack.files, key=started):
        if runs and all(_next_step(earlier, file) for earlier in runs[-1]):
            runs[-1].append(file)
        else:
            runs.append([file])
    return runs


def _next_step(earlier: RunFile, file: RunFile) -> bool:
    """A job runs the kit within nodes and then between them, and that is one run."""
    a, b = earlier.run, file.run
    one_job = a.job == b.job and bool(a.job or started(earlier).date() == started(file).date())
    return one_job and a.peers != b.peers


def _stamps(times: Sequence[datetime]) -> list[str]:
    """The date, with the time of day if a day has several runs."""
    daily = len({time.date() for time in times}) == len(times)
    form = "%Y-%m-%d" if daily else "%Y-%m-%d %H:%M UTC"
    stamps = ["undated" if time == UNDATED else time.strftime(form) for time in times]
    seen = Counter(stamps)
    return [
        f"{stamp} (run {number})" if seen[stamp] > 1 else stamp
        for number, stamp in enumerate(stamps, 1)
    ]
