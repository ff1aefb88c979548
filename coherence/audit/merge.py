"""Merges all ranks' pairs into findings, with files and lines."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import takewhile
from operator import attrgetter
from pathlib import PurePosixPath

from msgspec.structs import asdict, replace

from coherence.audit import gaps
from coherence.audit.findings import (
    CERTAINTIES,
    Coverage,
    Disputed,
    Finding,
    Frame,
    KernelSite,
    Place,
    Side,
    StreamId,
    Verdict,
)
from coherence.audit.grouping import Group, StackPair, by_missing_wait
from coherence.audit.output import frameworks, names
from coherence.audit.output.fixes import fix
from coherence.audit.places import Located, Places
from coherence.audit.replay.accesses import Call
from coherence.audit.replay.pairs import Pair
from coherence.audit.replay.report import RankReport
from coherence.program.effects import Mode
from coherence.report.words import plain
from coherence.results.grouping import grouped

Stacks = list[tuple[str, list[tuple[str, int]]]]  # calls, each with its stack's files and lines


class Merger:
    def __init__(self, reports: Sequence[RankReport], places: Places, api: str) -> None:
        self.reports, self.api, self._places = reports, api, places
        self._located = cache(self._locate)
        self._calls = cache(self._call_stacks)

    def place(self, at: int, site: int, kernel: str | None = None) -> Place:
        return self._located(at, site, kernel).place

    def groups(self) -> dict[str, Group]:
        """Returns the groups of pairs, by the id of the finding that each becomes."""
        by_id: dict[str, StackPair] = {}
        for at, report in enumerate(self.reports):
            for pair in report.pairs:
                name, lines = self._names(at, pair)
                by_id.setdefault(name, StackPair(name, lines)).found.append((at, pair))
        return {_id(group): group for group in by_missing_wait(by_id.values())}

    def split_off_possible(self, groups: dict[str, Group], name: str) -> None:
        """Moves the less certain pairs of that group into findings of their own."""
        members = groups.pop(name)
        sure = [it for it in members if it.certainty == members[0].certainty]
        rest = by_missing_wait(it for it in members if it not in sure)
        groups |= {_id(group): group for group in (sure, *rest)}

    def findings(self, groups: dict[str, Group], verdicts: Mapping[str, Verdict]) -> list[Finding]:
        found = [self._finding(name, group, verdicts.get(name)) for name, group in groups.items()]
        found.sort(key=lambda it: CERTAINTIES.index(it.certainty))
        sides = ([it.earlier, it.later, *it.other_earlier, *it.other_later] for it in found)
        _add_callers([side for each in sides for side in each], self._places)
        for finding in found:
            whole = _for_all_callers(finding)
            finding.fix = (frameworks.fix(whole) or fix(whole, self.api)) + _same_call(finding)
        return found

    def coverage(self) -> Coverage:
        reports = self.reports
        starts = [it.start for it in reports if it.start]
        return Coverage(
            ranks=sorted({it.rank for it in starts}),
            job_size=max((it.job_size for it in starts if it.job_size), default=None),
            calls=sum(it.calls for it in reports),
            mpi_calls=sum(it.mpi_calls for it in reports),
            kernels=self._kernel_sites(),
            allocated_bytes=max(it.allocated_bytes for it in reports),
            unwatched_bytes=max(it.unwatched_bytes for it in reports),
            not_modelled=dict(sum((it.not_modelled for it in reports), Counter[str]())),
            unseen=sorted({name for it in reports for name in it.unseen}),
            watchpoints=sum(it.watchpoints for it in reports),
            watchpoints_refused=next((it.refused for it in reports if it.refused), None),
            forgotten=sum(it.forgotten for it in reports),
            incomplete=[
                f"{it.path.name} {gaps.ENDINGS[it.ending][1]}"
                for it in reports
                if it.ending != "exit"
            ],
            dropped_depend=sorted({where for _, where in self.with_depend(True)}),
            unread_depend=sorted({where for _, where in self.with_depend(None)}),
        )

    def with_depend(self, in_source: bool | None) -> Iterator[tuple[str, str]]:
        """The keys and lines of those kernels whose depend clause gfortran may have dropped."""
        for at, report in enumerate(self.reports):
            for site in report.lost_depend:
                place = self.place(at, site)
                own = place.stack[0] if place.stack else None
                if (own and self._places.sources.depends(own)) is in_source:
                    yield report.site(site).key, names.where(place)

    def _locate(self, at: int, site: int, kernel: str | None) -> Located:
        return self._places.locate(self.reports[at].site(site), self.reports[at].modules, kernel)

    def _title(self, place: Place, kernel: str | None) -> str:
        label = self._places.sources.label(place.frame) if place.frame and place.file else ""
        return frameworks.title(place, kernel, label)

    def _names(self, at: int, pair: Pair) -> tuple[str, object]:
        """Returns the pair's id, and its key for grouping by wrapper function."""
        sides = [self._calls(at, it.site, it.kernel, it.graph) for it in (pair.earlier, pair.later)]
        (earlier, first_line), (later, second_line) = sides
        # A kernel that adds to one sum from several streams is one finding, whatever its callers.
        one_sum = "atomics" in pair.doubts and first_line == second_line
        lines = str(first_line), str(second_line)
        kernel = self.reports[at].kernel(pair.earlier.kernel)
        frame = _telling_frame(self.place(at, pair.earlier.site, kernel))
        if frame and frame.function and not pair.later.stream:  # one function may pack each side
            stream = pair.earlier.stream
            lines = f"{frame.function} {stream and stream.number}", lines[1]
        if pair.either_order and later < earlier:
            earlier, later = later, earlier
        return _digest(first_line + second_line if one_sum else earlier + later), lines

    def _call_stacks(self, at: int, site: int, kernel: int, graph: int) -> tuple[Stacks, Stacks]:
        name = self.reports[at].kernel(kernel)
        calls = [self._located(at, site, name)]
        calls += [self._located(at, graph, None)] if graph else []
        whole: Stacks = []
        first: Stacks = []
        for place, identity in calls:
            whole.append((place.call, list(map(_line, identity))))
            frame = _telling_frame(place)
            first.append((place.call, [_line(frame)]) if frame else whole[-1])
        return whole, first

    def _finding(self, name: str, group: Group, verdict: Verdict | None) -> Finding:
        if group[0].certainty != "possible":  # it was confirmed under another API's rules
            verdict = None
        lead = next((it for it in group if verdict and it.id == verdict.pair), group[0])
        at, pair = lead.best
        as_certain = [it for it in group if it.certainty == lead.certainty]
        earlier, later = (self._sides([lead, *group], as_certain, index) for index in (0, 1))
        allocation = self.place(at, pair.allocation) if pair.allocation else None
        times: dict[int, int] = {}
        for where, each in (found for stacks in as_certain for found in stacks.as_certain):
            rank = self.reports[where].rank
            times[rank] = max(times.get(rank, 0), each.times)
        return Finding(
            id=name,
            certainty=verdict.certainty if verdict else lead.certainty,
            earlier=earlier[0],
            later=later[0],
            memory=pair.memory and replace(pair.memory, allocation=allocation),
            ranks=sorted(times),
            times=sum(times.values()),
            doubts=list(pair.doubts),
            rule=Disputed(rule.name, rule.text, rule.source) if (rule := pair.rule) else None,
            other_earlier=earlier[1:],
            other_later=later[1:],
            pairs=[it.id for it in as_certain],
            experiment=verdict.experiment if verdict else None,
        )

    def _sides(self, group: Group, as_certain: Group, index: int) -> list[Side]:
        """The group's earlier (0) or later (1) calls, with each call stack once.

        The first also gets the keys of all the call stacks that --force must delay."""
        call_of = attrgetter(("earlier", "later")[index])
        found: dict[str, Side] = {}
        for at, pair in (it.best for it in group):
            call = call_of(pair)
            stack = str(self._calls(at, call.site, call.kernel, call.graph)[0])
            if stack not in found:
                found[stack] = self._side(at, call, pair.modes[index])
        sides = list(found.values())
        calls = ((at, call_of(pair)) for it in as_certain for at, pair in it.as_certain)
        keys = {self.reports[at].site(it.graph or it.site).key for at, it in calls if it.in_stream}
        sides[0].site = " ".join(sorted(keys))
        return sides

    def _side(self, at: int, call: Call, mode: Mode) -> Side:
        kernel, queue = self.reports[at].kernel(call.kernel), call.stream
        place = self.place(at, call.site, kernel)
        return Side(
            **asdict(place),
            action=call.action,
            mode=mode,
            blocking=call.blocking,
            kernel=kernel,
            title="" if queue and queue.of_directives else self._title(place, kernel),
            stream=StreamId(queue.kind, queue.number, queue.device) if queue else None,
            stream_created=self.place(at, queue.site) if queue and queue.site else None,
            other_memory=call.other_memory,
            directive=call.directive,
            can_delay=call.can_delay,
            graph=self.place(at, call.graph) if call.graph else None,
            host_function=self.place(at, call.host_function) if call.host_function else None,
        )

    def _kernel_sites(self) -> list[KernelSite]:
        found: dict[tuple[str, str | None], KernelSite] = {}
        for at, report in enumerate(self.reports):
            for (site, number), launches in report.launches.items():
                kernel = report.kernel(number)
                place = self.place(at, site, kernel)
                key = _digest(self._calls(at, site, number, 0)[0]), kernel
                if (it := found.get(key)) is None:
                    it = KernelSite(**asdict(place), kernel=kernel, launches=0, samples=0)
                    it.title, found[key] = self._title(place, kernel), it
                it.launches += launches
                it.samples += report.samples[site, number]
        return list(found.values())


def _for_all_callers(finding: Finding) -> Finding:
    """If several stacks end in the later call's line, its fix belongs at that line."""
    later = finding.later
    if any((it.file, it.line) == (later.file, later.line) for it in finding.other_later):
        return replace(finding, later=replace(later, caller=None))
    return finding


def _same_call(finding: Finding) -> str:
    """If one call of the user's makes both calls, a wait before that line may not help."""
    earlier, later = finding.earlier, finding.later
    outer_first = zip(reversed(earlier.stack), reversed(later.stack), strict=False)
    shared = list(takewhile(lambda pair: pair[0] == pair[1], outer_first))
    if not later.file or (later.frame, earlier.frame) not in shared or earlier.stack == later.stack:
        return ""
    inside = (it.stack[: -len(shared)] for it in (earlier, later))
    functions = {names.bare(it[-1].function) if it else "" for it in inside}
    where = f"inside {names.clipped(*functions)}" if len(functions) == 1 and all(functions) else ""
    return plain(f"; that line makes both calls, so the wait may belong {where or 'between them'}")


def _telling_frame(place: Place) -> Frame | None:
    """All calls pass through the same frames of a library or of a JIT compiler's bindings."""
    return None if place.no_line in ("generated", "library") else place.frame


def _add_callers(sides: list[Side], places: Places) -> None:
    """For calls at the same line, names the first caller in which their call stacks differ."""
    with_lines = (it for it in sides if it.file)
    for alike in grouped(with_lines, attrgetter("file", "line")).values():
        for frames in zip(*(places.users(it.stack, it.kernel) for it in alike), strict=False):
            if len(set(map(_line, frames))) > 1:
                for side, frame in zip(alike, frames, strict=True):
                    side.caller = frame
                break


def _line(frame: Frame) -> tuple[str, int]:
    return PurePosixPath(frame.file or frame.module).name, frame.line or frame.offset


def _digest(parts: Stacks | list[str]) -> str:
    """The result is the same in each run, and after a rebuild if there is debug information."""
    return hashlib.sha256(str(parts).encode()).hexdigest()[:10]


def _id(group: Group) -> str:
    """The id changes when a pair joins, so that an old entry of --known cannot accept that pair."""
    return group[0].id if len(group) == 1 else _digest(sorted(it.id for it in group))
