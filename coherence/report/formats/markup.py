"""Markdown's blocks, in which whatever a user wrote stays text."""

import re
from collections.abc import Iterable

from coherence.report.words import plain

# An underscore inside a word marks nothing, and ids are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<|&~$#@]|(?<![^\W_])_|_(?![^\W_])|^[-+>=]|(?<!-)>")


def text(raw: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", plain(raw).strip())
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)


def item(raw: str, below: Iterable[str] = ()) -> str:
    return "\n".join([f"- {text(raw)}", *(f"  - {text(line)}" for line in below)])


def table(head: list[str], body: Iterable[list[str]]) -> str:
    first, *rest = (f"| {' | '.join(map(text, cells))} |" for cells in (head, *body))
    return "\n".join([first, "|" + " --- |" * len(head), *rest])


def code(lines: Iterable[str], language: str) -> str:
    """The fence is longer than any run of backticks inside."""
    body = "\n".join(map(plain, lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}{language}\n{body}\n{fence}"
