"""Finds the line of a call site: the innermost frame that is the user's own code."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import dropwhile, filterfalse, takewhile
from typing import NamedTuple

from msgspec.structs import replace

from coherence.audit import frames
from coherence.audit.call_names import as_called
from coherence.audit.findings import GENERATED, PYTHON, Frame, NoLine, Place
from coherence.audit.folder import Folder, Run
from coherence.audit.output import frameworks
from coherence.audit.replay.report import RankReport, text
from coherence.audit.sources import Sources
from coherence.audit.symbols import Address, Symbols, addresses_of
from coherence.audit.trace.records import Module, Site

ID_FRAMES = 24  # older releases recorded no more, and their ids must hold
DIRECTIVE = re.compile(r";(.+);[^;]*;([1-9]\d{0,8});\d+;;")
KERNEL_LINES = 4
HEADER = re.compile(r"\.(h|hh|hpp|hxx|cuh|inl|ipp|tpp|tcc)$", re.IGNORECASE)


class Located(NamedTuple):
    place: Place
    identity: list[Frame]  # the frames from which a finding's id is made


class Places:
    def __init__(self, reports: Sequence[RankReport], run: Run, folder: Folder) -> None:
        """It looks up every site, since any of them may show where the user's sources are."""
        alike = {(tuple(it.modules.values()), tuple(it.sites.values())): it for it in reports}
        sites = [(site, it.modules) for it in alike.values() for site in it.sites.values()]
        addresses = dict.fromkeys(at for it in sites for at in (*addresses_of(*it), *_kernel(*it)))
        self._symbols = Symbols(folder.symbols, addresses)
        built = {it: at[0].changed for at in addresses for it in self._symbols.frames(*at)}
        built |= {it: 0 for site, _ in sites for it in _python_frames(site)}
        built |= {it: 0 for at in sites if at[0].directive for it in self._stack(*at)[:1]}
        self.sources = Sources(folder.sources, run, built)
        self._may_be_users = cache(self._judge)

    def locate(self, site: Site, modules: Mapping[int, Module], kernel: str | None) -> Located:
        kernel = kernel if "Launch" in site.call else None  # a directive has no launch stub
        stack = self._stack(site, modules)
        shown = [it for it in stack if not (site.python and frames.in_interpreter(it))]
        place = self._place(*as_called(site.call, shown), kernel)
        if place.no_line in ("generated", "library"):
            return Located(place, [it for it in stack if not frames.in_runtime(it)] or stack)
        short = replace(site, frames=site.frames[:ID_FRAMES], python=site.python[:ID_FRAMES])
        if short != site and place.frame in (near := self._stack(short, modules)):
            stack = near
        return Located(place, self._identity(place.frame, stack, kernel) if place.frame else [])

    def users(self, stack: list[Frame], kernel: str | None) -> list[Frame]:
        """The user's frames that have lines, the innermost first."""
        sources = self.sources
        found = [it for it in stack if it.file and self._may_be_users(it, kernel)]
        found = list(filterfalse(sources.is_nested, found))
        if sources.named:
            return list(filter(sources.owns, found))
        # What lies beyond generated code is the runtime that generated it.
        inner = list(takewhile(lambda it: it.module != GENERATED, stack))
        trusted = [it for it in found if it.in_python or (sources.hinted and sources.owns(it))]
        found = [it for it in found if it in inner or it in trusted]
        if any(sources.owns(it) and not it.in_python for it in found):
            return list(dropwhile(self._is_outside, found))
        return found or [it for it in stack if _in_installed_application(it, kernel)]

    def _place(self, call: str, stack: list[Frame], kernel: str | None) -> Place:
        possible = [it for it in stack if self._may_be_users(it, kernel)]
        if own := next(iter(self.users(stack, kernel)), None):
            # What a known framework calls is no news to the user.
            outer_first = reversed(stack[: stack.index(own)])
            inner = takewhile(lambda it: not frameworks.of_frame(it), outer_first)
            passed = next((it.file for it in inner if it.file and it in possible), None)
            return Place(
                call=call, file=own.file, line=own.line, frame=own, stack=stack, passed_over=passed
            )
        frame = next((it for it in possible if not it.file), None)
        why: NoLine = "debug"
        if any(it.module == GENERATED for it in stack):
            why = "generated"
        elif stack and not frame:
            why, frame = "library", next(filterfalse(frames.in_runtime, stack), stack[0])
        return Place(call=call, file=None, line=None, frame=frame, stack=stack, no_line=why)

    def _stack(self, site: Site, modules: Mapping[int, Module]) -> list[Frame]:
        """The Python frames go where the interpreter's own frames begin."""
        stack = [it for at in addresses_of(site, modules) for it in self._symbols.frames(*at)]
        if stack and site.directive:
            stack[0] = _at_directive(stack, text(site.directive))
        for at in _kernel(site, modules) if stack else ():
            stack[0] = _at_kernel(stack[0], self._symbols.frames(*at)[-1])
        inner = len(list(takewhile(lambda it: not frames.in_interpreter(it), stack)))
        stack[inner:inner] = _python_frames(site)
        while len(stack) > 1 and (
            stack[-1].function in frames.START_UP or frames.in_library(stack[-1])
        ):
            stack.pop()
        return stack

    def _judge(self, frame: Frame, kernel: str | None) -> bool:
        if frames.in_runtime(frame) or self.sources.is_installed(frame):
            return False
        # A project may be called anything, so only the part of the path inside it counts.
        if frame.file and self.sources.named:
            frame = replace(frame, file=self.sources.own_path(frame.file) or frame.file)
        stub = None if frame.in_python else kernel
        return frames.is_own(frame, stub) and not frameworks.of_frame(frame)

    def _is_outside(self, frame: Frame) -> bool:
        """With no hint, a compiled file elsewhere may well be the user's own library."""
        if self.sources.owns(frame) or frame.in_python:
            return False
        placed = self.sources.hinted and self.sources.is_placed(frame)
        return placed or bool(HEADER.search(frame.file or ""))

    def _identity(self, own: Frame, stack: list[Frame], kernel: str | None) -> list[Frame]:
        """These go by names, so an id does not depend on the folder in which the audit ran."""
        alike = [it for it in stack if it.in_python == own.in_python and it.module != GENERATED]
        if frames.is_own(own, kernel):
            alike = [it for it in alike if frames.is_own(it, kernel)]
        if not own.in_python:
            return list(dropwhile(frames.in_runtime, alike))
        extension = takewhile(lambda it: not it.in_python, stack)  # a user's, without lines
        return [it for it in extension if self._may_be_users(it, kernel)] + alike


def _at_directive(stack: list[Frame], given: str) -> Frame:
    """An optimizer leaves the runtime's call without a line, or with another."""
    if not (found := DIRECTIVE.fullmatch(given)):
        return stack[0]
    file = os.path.normpath(found[1])
    in_full = (it.file for it in stack if it.file and it.file.endswith(f"/{file.lstrip('./')}"))
    return replace(stack[0], file=next(in_full, file), line=int(found[2]))


def _kernel(site: Site, modules: Mapping[int, Module]) -> list[Address]:
    known = site.kernel and site.kernel[0] in modules
    return [(modules[site.kernel[0]], site.kernel[1], None)] if site.kernel and known else []


def _at_kernel(call: Frame, kernel: Frame) -> Frame:
    """A kernel begins at its directive or just below. If the call does not, it has been merged with
    another directive's."""
    near = kernel.file == call.file and 0 <= (kernel.line or 0) - (call.line or 0) <= KERNEL_LINES
    return call if near or not kernel.file else replace(call, file=kernel.file, line=kernel.line)


def _python_frames(site: Site) -> list[Frame]:
    return [Frame(text(name), text(file), line, PYTHON, 0) for name, file, line in site.python]


def _in_installed_application(frame: Frame, kernel: str | None) -> bool:
    """If all of a call's code is installed, the application is one of those packages."""
    if not frame.file or frames.in_runtime(frame) or frameworks.of_frame(frame):
        return False
    if frame.in_python:
        return "/mpi4py/" not in frame.file
    return frames.is_own(frame, kernel) and "/opt/spack/" in frame.module
