"""Decides why a finished run lacks a test of its baseline: the kit's change, or the user's.

A test is put down to the kit only if the recorded selections show that the run asked for it.
"""

from functools import cached_property

from coherence.results.columns import Column
from coherence.results.flags import selection_flags
from coherence.results.read import RunFile
from coherence.results.rows import Key, Row, is_written
from coherence.results.schema import Flags, Result, Run

_SUITES = ("smoke", "default", "full")


class Missing:
    def __init__(self, old: Column, new: Column) -> None:
        self._old, self._new = old, new

    def dropped_by_the_kit(self, key: Key, row: Row) -> bool:
        runs = [file.run for file in self._new.files if file.run.peers == key.peers]
        if any(key.id in (run.withdrawn or ()) for run in runs):  # stored by kit 0.1
            return True
        # A baseline that records no flags may have had a case file beside the kit's tests.
        of_the_kit = not isinstance(row, Result) or row.family in self._families
        return all(
            file in self._of_the_catalogue
            and (of_the_kit or file.run.flags)
            and any(_asks_for(run, row, file.run) for run in runs)
            for file in self._sources[key.hash, key.peers]
        )

    def changed_by_the_user(self, key: Key) -> bool:
        """For a test whose id now has another program: whether either is from a case file."""
        now = [file for file, ids in self._ids.items() if key.id in ids]
        return all(map(_has_cases, now)) or any(map(_has_cases, self._sources[key.hash, key.peers]))

    @cached_property
    def _ids(self) -> dict[RunFile, set[str]]:
        return {file: {row.id for row in file.rows} for file in self._new.files}

    @cached_property
    def _families(self) -> set[str]:
        files = (file for file in self._new.files if _runs_catalogue(file.run))
        return {row.family for file in files for row in file.results}

    @cached_property
    def _sources(self) -> dict[tuple[str, str], list[RunFile]]:
        """The baseline's files, by the hash and peers of each program that they hold."""
        found: dict[tuple[str, str], list[RunFile]] = {}
        for file in self._old.files:
            for row in file.rows:
                found.setdefault((row.hash, file.run.peers), []).append(file)
        return found

    @cached_property
    def _of_the_catalogue(self) -> set[RunFile]:
        """The baseline's files that ran the kit's own tests.

        A file with no recorded flags did so if most of its tests are still among the kit's.
        """
        rows = [row for file in self._new.files if _runs_catalogue(file.run) for row in file.rows]
        ids, hashes = {row.id for row in rows}, {row.hash for row in rows}

        def mostly_found(file: RunFile) -> bool:
            written = [row for row in file.rows if is_written(row)]
            return 2 * sum(row.id in ids or row.hash in hashes for row in written) > len(written)

        return {
            file
            for file in self._old.files
            if (_runs_catalogue(file.run) if file.run.flags else mostly_found(file))
        }


def _has_cases(file: RunFile) -> bool:
    return bool(file.run.flags and file.run.flags.cases)


def _runs_catalogue(run: Run) -> bool:
    return run.flags is not None and not run.flags.cases and not run.flags.fuzz


def _asks_for(run: Run, row: Row, baseline: Run) -> bool:
    """Whether the run would have the baseline's test, had the kit stayed the same."""
    flags, before = run.flags, baseline.flags
    if flags is None or not _runs_catalogue(run) or not _as_deep(run, baseline):
        return False
    if before and _selection(before) == _selection(flags):
        return True
    case, family = (row.case, row.family) if isinstance(row, Result) else ("", "calls")
    # -k with a whole id or a case's name also reaches into the deeper suites.
    forgotten = set(before.keep if before else ()) - set(flags.keep)
    named = any(pattern.partition("~")[0] in (row.id, case) for pattern in forgotten)
    return (
        (not named or run.suite == "full")
        and (not flags.families or family in flags.families)
        and (not flags.keep or any(pattern in row.id for pattern in flags.keep))
        and run.excluded is not None
        and row.hash not in run.excluded
    )


def _as_deep(run: Run, baseline: Run) -> bool:
    """HIP and CUDA have different default suites."""
    if not {run.suite, baseline.suite} <= set(_SUITES) or run.api != baseline.api:
        return False
    return _SUITES.index(run.suite) >= _SUITES.index(baseline.suite)


def _selection(flags: Flags) -> object:
    return flags.dangerous, {name: set(words) for name, words in selection_flags(flags).items()}
