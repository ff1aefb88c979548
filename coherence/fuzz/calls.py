"""A program as the calls that build it: to make again, or to write into a case file."""

import re
from collections.abc import Iterable, Iterator, Mapping
from keyword import iskeyword
from typing import Any, NamedTuple

from coherence.program import Buffer, Event, Listing, Program, Span, Stream, steps
from coherence.program.effects import Op
from coherence.program.handles import Graph, Request
from coherence.program.steps.base import Written, written


class Statement(NamedTuple):
    call: Written
    block: "list[Statement] | None" = None  # of a `with`


def _program(listing: Listing) -> Iterator[Statement]:
    if not listing.peer_access:
        yield Statement(written("peer_access", False))
    for buffer in listing.buffers:
        if not buffer.reuses:
            call = written("alloc", buffer.memory, buffer.size, device=buffer.device, makes=buffer)
            yield Statement(call.turning_off(keep=buffer.keep))
    for stream in listing.named(Stream):
        if stream.number and stream not in listing.created:
            kind = "nonblocking" if stream.kind == "graph" else stream.kind  # it captures a branch
            flags = {"device": stream.device, "fresh": stream.fresh}
            yield Statement(written("stream", kind, **flags, makes=stream))
    index, made = 0, set[object]()
    while index < len(listing.steps):
        group = listing.group(index)
        yield from _group(listing, group, made)
        index = group.stop


def _group(listing: Listing, group: range, made: set[object]) -> Iterator[Statement]:
    first, *rest = listing.steps[group.start : group.stop]
    if isinstance(first, steps.StartKernel):
        beside = [step for step in rest[:-1] if step.op is not Op.POLL_FLAG]
        flag = first.waits if first.read else rest[0].op is Op.POLL_FLAG
        yield Statement(first.written.turning_off(flag=flag), list(_steps(beside, made)))
        return
    if isinstance(first, steps.LaunchGraph) and (first.graph, *rest) not in made:
        made.add((first.graph, *rest))
        origin = rest[0].queue if rest else first.stream
        yield Statement(written("capture", origin, makes=first.graph), list(_steps(rest, made)))
    yield from _steps([first], made)


def _steps(every: Iterable[steps.Step], made: set[object]) -> Iterator[Statement]:
    for step in every:
        if step.thread:
            raise ValueError(f"random programs have no step like {step.describe('hip')}")
        call = step.written
        again = call.makes in made
        made.add(call.makes)
        if step.posts and step.posts.persistent:
            if not again:
                yield Statement(call)
            call = written("start", step.posts)
        elif step.op is Op.RECORD and again:
            call = written("record", step.queue, event=call.makes)
        yield Statement(call)


def replay(listing: Listing, p: Program) -> None:
    """Makes the listing's calls on `p`, which checks them. KeyError: nothing makes a handle."""
    made: dict[object, Any] = {}

    def own(part: object) -> object:
        match part:
            case Span(buffer, start, stop, block, stride):
                span = made[buffer][start:stop]
                return span.strided(block, stride) if block else span
            case Stream(kind, device, 0):
                return p.stream(kind, device)
            case Buffer() | Stream() | Event() | Request() | Graph():
                return made[part]
            case list():
                return list(map(own, part))
        return part

    def run(statements: Iterable[Statement]) -> None:
        for (method, arguments, keywords, makes), block in statements:
            named = {name: own(part) for name, part in keywords.items()}
            made[makes] = getattr(p, method)(*map(own, arguments), **named)
            if block is not None:
                with made[makes] as made[makes]:
                    run(block)

    run(_program(listing))


def _python(part: object) -> str:
    match part:
        case str():
            return f'"{part}"'
        case Stream(kind, device, 0):
            return _expression(written("stream", kind, device=device))
        case list():
            return f"[{', '.join(map(_python, part))}]"
    return str(part)


def _expression(call: Written) -> str:
    named = (f"{name}={_python(part)}" for name, part in call.keywords.items())
    return f"p.{call.method}({', '.join([*map(_python, call.arguments), *named])})"


def _indented(statements: Iterable[Statement]) -> list[str]:
    lines = []
    for call, block in statements:
        text = _expression(call)
        if block is None:
            lines.append(f"{call.makes} = {text}" if call.makes else text)
        else:
            lines.append(f"with {text} as {call.makes}:" if call.makes else f"with {text}:")
            lines += _indented(block)
    return [f"    {line}" for line in lines or ["pass"]]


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
        lines += ["", "", "@case()", f"def {name}(p: Program) -> None:"]
        lines += _indented(_program(listing))
    return "\n".join(lines) + "\n"
