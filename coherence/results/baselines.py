"""Chooses which software stack of a baseline a run is judged against."""

from collections.abc import Sequence

from coherence.errors import InputError
from coherence.results.columns import Column
from coherence.results.facets import (
    COMPONENT,
    MODULE,
    SETTING,
    VARIABLE,
    Facets,
    Version,
    facets,
    release,
    version_key,
)
from coherence.results.grouping import grouped
from coherence.results.rows import outcome
from coherence.results.schema import Run
from coherence.results.upgrades import Choice, Upgrades


def choose_baseline(column: Column, baselines: Upgrades) -> Choice:
    """The nearest stack, or the last accepted one before it. Raises InputError if none fits."""
    nearest = nearest_baseline(column.run, baselines.columns)
    return baselines.choose(column, [nearest], _why(column, nearest, baselines.columns))


def nearest_baseline(run: Run, baselines: Sequence[Column]) -> Column:
    """The same stack, or else the newest older one, if possible with the same settings.

    Raises InputError if there is neither.
    A baseline of one stack serves every run, so that a downgrade can be judged too.
    """
    if len(baselines) == 1:
        return baselines[0]
    own = facets(run)
    alike = [column for column in baselines if _settings(column.facets) == _settings(own)]
    found = (
        [column for column in baselines if column.facets == own]
        or _newest_older(run, alike)
        or _newest_older(run, baselines)
    )
    if not found:
        raise InputError(
            f'The baseline has neither the software stack of "{run.label}" nor an older one; '
            f"it has {'; '.join(column.name for column in baselines)}. "
            "To compare with one of those, name its file."
        )
    return max(
        found,
        key=lambda column: (
            -len(column.facets.items() ^ own.items()),
            column.run.label == run.label,
            -sum(outcome(row) == "violation" for row in column.rows.values()),
            column.run.started,
        ),
    )


def _why(column: Column, baseline: Column, baselines: Sequence[Column]) -> str:
    """Why `nearest_baseline` gave this one; empty if there was no other."""
    if len(baselines) == 1:
        return ""
    if all(map(baseline.holds, column.files)):
        return "the very same run"
    if column.facets == baseline.facets:
        return "the same stack"
    if any(one.facets == baseline.facets for one in _newest_older(column.run, baselines)):
        return "the newest older stack"
    return "the newest older stack with the same settings"


def _settings(found: Facets) -> Facets:
    return {facet: value for facet, value in found.items() if facet.rank in (VARIABLE, SETTING)}


def _newest_older(run: Run, baselines: Sequence[Column]) -> list[Column]:
    """Goes by the runtime's release, and within a release by the libraries that differ."""
    alike = (column for column in baselines if column.run.series == run.series)
    releases = grouped(alike, lambda column: version_key(release(column.run.stack)))
    own = version_key(release(run.stack))
    for number in sorted((number for number in releases if number <= own), reverse=True):
        if found := _by_libraries(facets(run), releases[number]):
            return found
        if number < own:
            return releases[number]
    return []


def _by_libraries(own: Facets, group: list[Column]) -> list[Column]:
    varying = sorted(
        facet
        for facet in {facet for column in group for facet in column.facets}
        if facet.rank in (COMPONENT, MODULE)
        and len({column.facets.get(facet) for column in group}) > 1
    )

    def age(found: Facets) -> list[Version]:
        return [version_key(found.get(facet, "")) for facet in varying]

    newest = max((age(c.facets) for c in group if age(c.facets) <= age(own)), default=None)
    return [column for column in group if age(column.facets) == newest]
