"""All ranks' pairs as findings. One pair of call stacks is one finding."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import PurePosixPath

from msgspec.structs import asdict

from coherence.audit import gaps, places
from coherence.audit.findings import (
    Coverage,
    Disputed,
    Finding,
    Frame,
    KernelSite,
    Memory,
    Place,
    Queue,
    Side,
)
from coherence.audit.output.fixes import fix
from coherence.audit.replay.pairs import Pair
from coherence.audit.replay.report import RankReport
from coherence.audit.replay.touches import Doer
from coherence.audit.symbols import Address, Symbols, addresses_of
from coherence.program.effects import Mode

# The same for each caller of a wrapper, such as the one around a code's frees.
ABOUT_THE_RUNTIME = {"disputed", "visibility"}


def addresses(reports: Sequence[RankReport]) -> Iterator[Address]:
    """Those that `Merger` will ask for."""
    for report in reports:
        sites = {site for site, _ in report.launches}
        for pair in report.pairs:
            sites |= {pair.earlier.site, pair.earlier.graph, pair.later.site, pair.later.graph}
            sites |= {it.queue.site for it in (pair.earlier, pair.later) if it.queue}
            sites.add(pair.bytes.allocation or 0 if pair.bytes else 0)
        for site in sites:
            yield from addresses_of(report.site(site), report.modules)


class Merger:
    def __init__(self, reports: Sequence[RankReport], symbols: Symbols, api: str) -> None:
        self.reports, self.api = reports, api
        self._place = cache(
            lambda at, site, kernel=None: places.place(reports[at], symbols, site, kernel)
        )

    def findings(self) -> list[Finding]:
        alike: dict[str, list[Finding]] = {}
        for at, report in enumerate(self.reports):
            for pair in report.pairs:
                finding = self._finding(at, pair)
                alike.setdefault(finding.id, []).append(finding)
        found = sorted(map(self._one, alike.values()), key=lambda it: it.certainty != "race")
        by_stack = [it for it in found if not ABOUT_THE_RUNTIME & {*it.doubts}]
        _tell_apart([side for it in by_stack for side in (it.earlier, it.later)])
        found = by_stack + _by_line([it for it in found if ABOUT_THE_RUNTIME & {*it.doubts}])
        for finding in found:
            finding.fix = fix(finding, self.api)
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
            unseen=sorted({PurePosixPath(path).name for it in reports for path in it.unseen}),
            watchpoints=sum(it.watchpoints for it in reports),
            watchpoints_refused=next((it.refused for it in reports if it.refused), None),
            forgotten=sum(it.forgotten for it in reports),
            incomplete=[
                f"{it.path.name} {gaps.ENDINGS[it.ending][1]}"
                for it in reports
                if it.ending != "exit"
            ],
        )

    def _one(self, alike: list[Finding]) -> Finding:
        """The surest speaks for all. A measurement is worth more than a pointer."""

        def doubt(it: Finding) -> tuple[bool, bool, int]:
            return (
                bool(it.doubts),
                bool({"kernel-reads", "unmeasured"} & {*it.doubts}),
                len(it.doubts),
            )

        best = min(alike, key=doubt)
        times: dict[int, int] = {}
        for it in alike:
            if it.certainty == best.certainty:
                times[it.ranks[0]] = max(times.get(it.ranks[0], 0), it.times)
        _take_sites(best, alike)
        best.ranks, best.times = sorted(times), sum(times.values())
        return best

    def _finding(self, at: int, pair: Pair) -> Finding:
        report = self.reports[at]
        earlier, later = map(self._side, (at, at), (pair.earlier, pair.later), pair.modes)
        doubts = list(pair.doubts)
        memory = None
        if it := pair.bytes:
            memory = Memory(
                kind=it.kind,
                size=it.size,
                offset=it.offset,
                allocation_size=it.allocation_size,
                allocation=self._place(at, it.allocation) if it.allocation else None,
            )
        # One kernel that adds to a sum from several streams is one question, whoever launches it.
        one_sum = "atomics" in doubts and earlier.frame == later.frame
        return Finding(
            id=_name(earlier, earlier.graph, later, later.graph, depth=1 if one_sum else None),
            certainty="possible" if doubts else "race",
            earlier=earlier,
            later=later,
            memory=memory,
            ranks=[report.rank],
            times=pair.times,
            doubts=doubts,
            rule=Disputed(rule.name, rule.text, rule.source) if (rule := pair.rule) else None,
        )

    def _side(self, at: int, doer: Doer, mode: Mode) -> Side:
        report = self.reports[at]
        kernel = report.kernels.get(doer.kernel) or None
        queue = doer.queue
        in_a_stream = queue and doer.action not in ("allocate", "free")
        return Side(
            **asdict(self._place(at, doer.site, kernel)),
            action=doer.action,
            mode=mode,
            blocking=doer.blocking,
            kernel=kernel,
            stream=Queue(queue.kind, queue.number, queue.device) if queue else None,
            stream_created=self._place(at, queue.site) if queue and queue.site else None,
            other_memory=doer.other_memory,
            graph=self._place(at, doer.graph) if doer.graph else None,
            site=report.site(doer.graph or doer.site).key if in_a_stream else "",
        )

    def _kernel_sites(self) -> list[KernelSite]:
        found: dict[tuple[str, str | None], KernelSite] = {}
        for at, report in enumerate(self.reports):
            for (site, number), launches in report.launches.items():
                kernel = report.kernels.get(number) or None
                place = self._place(at, site, kernel)
                new = KernelSite(**asdict(place), kernel=kernel, launches=0, samples=0)
                it = found.setdefault((_name(place), kernel), new)
                it.launches += launches
                it.samples += report.samples[site, number]
        return list(found.values())


def _by_line(findings: list[Finding]) -> list[Finding]:
    """The first of those that end in the same two lines speaks for all."""
    folded: dict[str, Finding] = {}
    for it in findings:
        sides = it.earlier, it.earlier.graph, it.later, it.later.graph
        it.id = _name(*sides, depth=1, about="runtime")
        if (first := folded.setdefault(it.id, it)) is not it:
            first.ranks, first.times = sorted({*first.ranks, *it.ranks}), first.times + it.times
            _take_sites(first, [first, it])
    return list(folded.values())


def _take_sites(speaker: Finding, alike: list[Finding]) -> None:
    """--force must delay each call that the finding stands for."""
    speaker.earlier.site, speaker.later.site = (
        " ".join(sorted({site for side in sides for site in side.site.split()}))
        for sides in ([it.earlier for it in alike], [it.later for it in alike])
    )


def _tell_apart(sides: list[Side]) -> None:
    """A call in a wrapper needs the first caller at which its stacks part."""
    at_line: dict[tuple[str | None, int | None], list[Side]] = {}
    for side in sides:
        at_line.setdefault((side.file, side.line), []).append(side)
    for alike in (each for (file, _), each in at_line.items() if file):
        for frames in zip(*map(places.own_frames, alike), strict=False):
            if len(set(map(_line, frames))) > 1:
                for side, frame in zip(alike, frames, strict=True):
                    side.caller = frame
                break


def _line(frame: Frame) -> tuple[str, int]:
    return PurePosixPath(frame.file or frame.module).name, frame.line or frame.offset


def _name(*calls: Place | None, depth: int | None = None, about: str = "") -> str:
    """The same in each run, and also after a rebuild if there is debug information."""
    parts = [(it.call, list(map(_line, places.own_frames(it)[:depth]))) for it in calls if it]
    return hashlib.sha256(f"{about}{parts}".encode()).hexdigest()[:10]
