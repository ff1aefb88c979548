"""A program as the calls that build it: to make again, or to write into a case file."""

import re
from collections.abc import Iterator, Mapping
from keyword import iskeyword
from typing import Any, NamedTuple

from coherence.program import Buffer, Event, Listing, Program, Span, Stream, steps
from coherence.program.handles import Request


class Call(NamedTuple):
    method: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    makes: object


def _call(method: str, *arguments: object, makes: object = None, **keywords: object) -> Call:
    """Leaves out what is None, 0 or False: those are the builder's defaults."""
    given = {name: value for name, value in keywords.items() if value}
    return Call(method, tuple(each for each in arguments if each is not None), given, makes)


def _calls(listing: Listing) -> Iterator[Call]:
    for buffer in listing.buffers:
        if not buffer.reuses:
            yield _call("alloc", buffer.memory, buffer.size, device=buffer.device, makes=buffer)
    for stream in listing.named(Stream):
        if stream.number:
            yield _call("stream", stream.kind, device=stream.device, makes=stream)
    yield from map(_of_step, listing.steps)


def _of_step(step: steps.Step) -> Call:
    match step:
        case _ if step.thread:
            pass
        case steps.Kernel(stream, write, read):
            return _call("kernel", stream, write=write, read=read)
        case steps.Memcpy(peer=True):
            return _call("memcpy_peer", *step.arguments)
        case steps.Record(stream, event):
            release = None if event.release == "default" else event.release
            return _call("record", stream, release=release, ipc=event.ipc, makes=event)
        case steps.SyncDevice(device):
            return _call("sync_device", device=device)
        case steps.Message(span, memory, request):
            return _call(
                f"i{step.verb}" if request and not request.flush else step.verb,
                span,
                peer_memory=None if memory == span.buffer.memory else memory,
                flush=request and request.flush,
                makes=request,
            )
        case steps.Reuse(buffer, stream):
            return _call("reuse", buffer.reuses, stream, makes=buffer)
        case steps.IpcRead(src, event):
            return _call("ipc_read", src, after=event)
        case (
            steps.Memset() | steps.Memcpy() | steps.Reads() | steps.Writes() | steps.Free()
            | steps.Sync() | steps.Poll() | steps.WaitEvent() | steps.Wait() | steps.Exchange()
        ):  # fmt: skip
            return _call(step.verb, *step.arguments)
    raise ValueError(f"random programs have no step like {step.describe('hip')}")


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
            return _line(_call("stream", kind, device=device))
    return str(part)


def _line(call: Call) -> str:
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
