"""A program as the calls that build it: to make again, or to write into a case file."""

import re
from collections.abc import Iterator, Mapping
from keyword import iskeyword
from typing import Any

from coherence.program import Buffer, Event, Listing, Program, Span, Stream
from coherence.program.handles import Request
from coherence.program.steps.base import Written, written


def _calls(listing: Listing) -> Iterator[Written]:
    for buffer in listing.buffers:
        if not buffer.reuses:
            yield written("alloc", buffer.memory, buffer.size, device=buffer.device, makes=buffer)
    for stream in listing.named(Stream):
        if stream.number:
            yield written("stream", stream.kind, device=stream.device, makes=stream)
    for step in listing.steps:
        if step.thread:
            raise ValueError(f"random programs have no step like {step.describe('hip')}")
        yield step.written


def replay(listing: Listing, p: Program) -> None:
    """Makes the listing's calls on `p`, which checks them. KeyError: nothing makes a handle."""
    made: dict[object, Any] = {}

    def own(part: object) -> object:
        match part:
            case Span(buffer, start, stop):
                return made[buffer][start:stop]
            case Stream(kind, device, 0):
                return p.stream(kind, device)
            case Buffer() | Stream() | Event() | Request():
                return made[part]
        return part

    for method, arguments, keywords, makes in _calls(listing):
        named = {name: own(part) for name, part in keywords.items()}
        made[makes] = getattr(p, method)(*map(own, arguments), **named)


def _python(part: object) -> str:
    match part:
        case str():
            return f'"{part}"'
        case Stream(kind, device, 0):
            return _line(written("stream", kind, device=device))
    return str(part)


def _line(call: Written) -> str:
    named = (f"{name}={_python(part)}" for name, part in call.keywords.items())
    line = f"p.{call.method}({', '.join([*map(_python, call.arguments), *named])})"
    return f"{call.makes} = {line}" if call.makes else line


def case_file(listings: Mapping[str, Listing], note: str) -> str:
    """Python that `--cases` accepts. `fuzz[seed=1,n=17]` becomes the case `fuzz_seed_1_n_17`."""
    # An encoding can be declared in a comment on the first two lines, so the note comes later.
    lines = ["from coherence import Program, case", ""]
    printable = ("".join(c if c.isprintable() else " " for c in line) for line in note.splitlines())
    lines += [f"# {line}".rstrip() for line in printable]
    taken = {"case", "Program"}
    for title, listing in listings.items():
        name = "_".join(re.findall(r"[A-Za-z0-9]+", title))
        name = name if name[:1].isalpha() and not iskeyword(name) else f"case_{name}"
        while name in taken:
            name += "_again"
        taken.add(name)
        body = [_line(call) for call in _calls(listing)] or ["pass"]
        lines += ["", "", "@case()", f"def {name}(p: Program) -> None:"]
        lines += [f"    {line}" for line in body]
    return "\n".join(lines) + "\n"
