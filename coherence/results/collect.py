"""Finds the results in files and folders, and the cells of a job that left none."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from coherence.errors import Exit, InputError
from coherence.results import fault_log
from coherence.results.columns import Column, columns
from coherence.results.read import PACKED, XZ, NeverStarted, RunFile, holds_results, read
from coherence.results.rows import outcome
from coherence.results.schema import Fault
from coherence.results.upgrades import Upgrades
from coherence.results.variables import stored_values

MAX_FILES = 10_000


@dataclass(frozen=True)
class Gap:
    """A column, or a step of one, that should be there and is not."""

    name: str
    why: str
    code: Exit


def collect(paths: Iterable[Path]) -> tuple[list[RunFile], list[Gap]]:
    """A bad file is refused if it was named, and is a gap if it was found in a folder."""
    named: dict[Path, bool] = {}
    for path in paths:
        named |= dict.fromkeys(_inside(path), False) if os.path.isdir(path) else {path: True}
    if len(named) > MAX_FILES:
        raise InputError(f"More than {MAX_FILES:,} files, the limit for one report. Name fewer.")
    files, gaps = [], []
    for path in {os.path.realpath(path): path for path in named}.values():
        name = str(path) if named[path] else path.name  # a gap's text goes into the report
        try:
            if path.suffix.lower() == ".failed":
                gaps.append(_failed(path, name))
            elif path.suffix == fault_log.SUFFIX and (fault := _only_fault(path)):
                why = f"rank {fault.rank} crashed at start-up: {fault.text}"
                gaps.append(Gap(Path(path.stem).stem, why, Exit.INCOMPLETE))
            else:
                files.append(read(path, name))
        except InputError as error:
            if named[path]:
                raise
            code = Exit.INCOMPLETE if isinstance(error, NeverStarted) else Exit.BAD_INPUT
            gaps.append(Gap(path.stem, str(error), code))
    return files, gaps


def unsearched(paths: Iterable[Path]) -> list[str]:
    """A note for each archive in the named folders, and each folder with results in them."""
    named = [path for path in paths if os.path.isdir(path)]
    inner = {file.parent for folder in named for file in _nested(folder)}
    notes = [
        f"Not searched: {folder}. Name it to judge its results."
        for folder in sorted(inner.difference(named))
    ]
    for file in sorted(file for folder in named for file in folder.iterdir()):
        if file.suffix.lower() in PACKED and not _counts(file):
            notes.append(f"Not searched: {file}. Unpack any results.")
    return notes


def read_baselines(path: Path, judged: Sequence[RunFile] = ()) -> list[Column]:
    """A column for each stack; at least one. A folder's runs do not vouch for themselves."""
    files, gaps = collect([path])
    if gaps:
        raise InputError(
            f"{path} cannot be a baseline: {gaps[0].name} is missing ({gaps[0].why}). "
            "Name a results file, or a folder whose cells all ran."
        )
    files = [one if one.is_among(judged) else _hidden(one) for one in files]
    if not judged or not os.path.isdir(path):
        return columns(files)
    stacks = columns(_without(judged, files, path))
    _check_first_version(stacks, columns(files), path)
    return stacks


def _hidden(file: RunFile) -> RunFile:
    """An older kit stored every value in full, which must not reach a new run's report."""
    stack = file.run.stack
    variables = stored_values(stack.environment, stack.swept)
    run = structs.replace(file.run, stack=structs.replace(stack, environment=variables))
    return replace(file, run=run, lines=[run, *file.lines[1:]])


def _check_first_version(stacks: list[Column], whole: list[Column], folder: Path) -> None:
    """Taking out the judged runs must not make a refused version the folder's first."""
    left, before = Upgrades(stacks, any_settings=True), Upgrades(whole, any_settings=True)
    for stack in filter(left.is_first_version, stacks) if len(stacks) < len(whole) else ():
        column = next(column for column in whole if column.holds(stack.files[0]))
        if (accepted := before.last_accepted(column)) is not column:
            raise InputError(
                f"The baseline {folder} is left with {column.name}, which is not accepted against "
                f"{accepted.name}, one of the runs to judge. Judge only the newer runs, or name "
                "one file as the baseline."
            )


def _without(judged: Sequence[RunFile], files: list[RunFile], folder: Path) -> list[RunFile]:
    named = {os.path.realpath(file.path) for file in judged}
    rest = [file for file in files if os.path.realpath(file.path) not in named]
    if not all(one.is_among(files) for one in judged):
        return rest or files  # a whole baseline may be named beside the runs to judge
    if rest:  # copies go too, unless the folder is nothing but a copy
        return [file for file in rest if not file.is_among(judged)] or rest
    broken = any(outcome(row) == "violation" for file in files for row in file.rows)
    if broken or len(columns(files)) > 1:
        raise InputError(
            f"The baseline {folder} holds only the runs that are being judged, and a run cannot "
            "vouch for itself. Name an earlier run, or a folder of accepted runs."
        )
    return files


def _inside(folder: Path) -> list[Path]:
    try:
        found = sorted(filter(_counts, folder.iterdir()))
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from None
    if not found:
        raise InputError(
            f"{folder} holds no .jsonl file. Name the folder that the job wrote to; "
            "folders within it are not searched."
        )
    return found


def _counts(path: Path) -> bool:
    """By its name, or else by its content: a file that was passed over could hold a violation."""
    if path.suffix == fault_log.SUFFIX:
        return _only_fault(path) is not None
    name = Path(path.name.lower())
    if name.suffix in PACKED:
        name = Path(name.stem)
    if name.suffix in (".jsonl", ".failed") and not name.name.startswith("."):
        return True
    with suppress(InputError):  # not ours to read, nor named like ours
        return holds_results(path)
    return False


def _only_fault(log: Path) -> Fault | None:
    """Of a run that crashed before it had written any results."""
    results = log.with_suffix("")
    return None if results.exists() else fault_log.recorded(results)


def _failed(path: Path, name: str) -> Gap:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            why = stream.readline(1000).strip()
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    return Gap(path.stem, why or "it failed, and left no reason", Exit.NOT_READY)


def _nested(folder: Path) -> list[Path]:
    return [*folder.glob("*/*.jsonl"), *folder.glob(f"*/*.jsonl{XZ}")]
