"""gfortran drops the depend clause of a combined construct, such as `target teams`. So the audit
reads from the source whether there is one."""

import re
from collections.abc import Container, Iterator

# Its first group is set on a continuation line in fixed form.
DIRECTIVE = re.compile(r"(?:\s*!|[c*])\$omp([^\s0])?([^!]*)", re.IGNORECASE)
DEPEND = re.compile(r"\bdepend\s*\(", re.IGNORECASE)


def depends_in(text: str, wanted: Container[int]) -> dict[int, bool]:
    return {
        line: bool(DEPEND.search(directive))
        for lines, directive in _directives(text)
        for line in lines
        if line in wanted
    }


def _directives(text: str) -> Iterator[tuple[list[int], str]]:
    lines: list[int] = []
    whole = ""
    for number, line in enumerate(text.split("\n"), 1):
        if not (found := DIRECTIVE.match(line)):
            continue
        if lines and not found[1] and not whole.endswith("&"):
            yield lines, whole
            lines, whole = [], ""
        lines.append(number)
        whole += found[2].rstrip()
    yield lines, whole
