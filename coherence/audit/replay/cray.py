"""Cray's Fortran is seen through the HIP calls that its runtime makes for each directive."""

import re
from collections.abc import Iterator
from dataclasses import replace

from coherence.audit.replay.pairs import Pair
from coherence.audit.replay.report import RankReport, text

RUNTIME = re.compile(r"(^|/)lib(crayacc|craymp|openacc)[^/]*$")
# These rules of HIP's order what no directive promises.
NO_DIRECTIVES = ("async-copy-pageable", "async-copy-source", "async-upload", "null-stream")


def is_used(report: RankReport) -> bool:
    return bool(_modules(report))


def notes(report: RankReport, strict: RankReport) -> Iterator[Pair]:
    """The pairs with a directive that only the replay without those rules has found."""
    known = {(it.earlier.site, it.later.site) for it in report.pairs}
    modules = _modules(report)
    for pair in strict.pairs:
        sites = pair.earlier.site, pair.later.site
        frames = (module for site in sites for module, _ in report.site(site).frames)
        if sites not in known and not modules.isdisjoint(frames):
            yield replace(pair, doubts=(*pair.doubts, "only-hip"))


def _modules(report: RankReport) -> set[int]:
    return {number for number, it in report.modules.items() if RUNTIME.search(text(it.path))}
