"""What tells one stack from another, and the order of versions."""

import re
from typing import NamedTuple

from coherence.results.schema import Run

# These differ between the steps of one job, or between the ranks of one step.
_VOLATILE = re.compile(
    r".*(_VISIBLE_DEVICES|_DEVICE_ORDINAL|PATH|_DIR|JOB_?ID|_RANK)|(SLURM|FLUX|PALS|PMIX?)_.*"
)
_BEFORE_RELEASE = {"dev", "alpha", "beta", "pre", "rc"}


class Facet(NamedTuple):
    """One thing that can differ. They sort with the best name for a column first."""

    rank: int
    name: str

    def says(self, value: str | None) -> str:
        if self.rank == VARIABLE:
            return f"{self.name} unset" if value is None else f"{self.name}={value}"
        if self.rank == RUNTIME:
            return value or "unknown runtime"
        return f"no {self.name}" if value is None else f"{self.name} {value}".strip()


RUNTIME, COMPONENT, VARIABLE, SETTING, MODULE = range(5)
Facets = dict[Facet, str]


def is_volatile(variable: str) -> bool:
    return bool(_VOLATILE.fullmatch(variable))


def facets(run: Run) -> Facets:
    stack = run.stack
    found = {
        Facet(RUNTIME, "runtime"): f"{stack.runtime} {stack.version or ''}".strip(),
        Facet(SETTING, "back end"): run.backend + (" (simulated)" if run.simulated else ""),
        Facet(SETTING, "gates"): "on" if run.gates else "off",
    }
    found |= {Facet(COMPONENT, name): part.version for name, part in stack.components.items()}
    found |= {
        Facet(VARIABLE, name): value
        for name, value in stack.environment.items()
        if not is_volatile(name)
    }
    if run.quirks:
        found[Facet(SETTING, "quirk")] = " + ".join(sorted(run.quirks))
    if run.placements:
        found[Facet(SETTING, "GPU")] = " + ".join(sorted({at.arch for at in run.placements}))
    for module in sorted(stack.modules):
        name, _, version = module.partition("/")
        found[Facet(MODULE, f"module {name}")] = version
    return found


def version_key(text: str) -> tuple[tuple[int, int, str], ...]:
    """6.4 < 6.10.0rc1 < 6.10.0 < 6.10.0.1, also inside a longer name."""
    parts = [
        (3, int(word), "") if word.isdecimal() else (0 if word in _BEFORE_RELEASE else 2, 0, word)
        for word in re.findall(r"\d{1,18}|[^\W\d_]+", text.lower())
    ]
    return (*parts, (1, 0, ""))
