"""Reports a mistake in a case with the line that made it."""

import inspect
import os
from collections.abc import Collection
from pathlib import Path
from types import FrameType
from typing import TypeVar

T = TypeVar("T")
CallStack = tuple[tuple[str, int], ...]  # files and lines, the innermost first
BUILDER, KIT = (f"{folder}{os.sep}" for folder in Path(__file__).parents[:2])
DEEPEST = 12


def _outside() -> FrameType | None:
    """The nearest frame that is not the builder's."""
    frame = inspect.currentframe()
    while frame:
        file = frame.f_code.co_filename
        if not file.startswith(BUILDER) and not file.endswith("contextlib.py"):
            break
        frame = frame.f_back
    return frame


def caller() -> str:
    frame = _outside()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "<unknown>"


def call_stack() -> CallStack:
    """The lines of the case. A program that the kit builds itself has none."""
    frame, found = _outside(), list[tuple[str, int]]()
    while frame and not frame.f_code.co_filename.startswith(KIT) and len(found) < DEEPEST:
        found.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return tuple(found)


class CaseError(ValueError):
    """A case, a case file or a selection that cannot be used."""

    @classmethod
    def here(cls, message: str) -> "CaseError":
        return cls(f"{caller()}: {message}")


def require(holds: object, message: str) -> None:
    if not holds:
        raise CaseError.here(message)


def one_of(value: T, choices: Collection[T], what: str) -> T:
    known = any(isinstance(value, type(each)) and value == each for each in choices)
    if not known or isinstance(value, bool):
        listed = ", ".join(map(str, choices))
        raise CaseError.here(f"unknown {what} {value!r}; choose from {listed}")
    return value


def whole_number(value: int, low: int, high: int, what: str) -> int:
    if type(value) is not int or not low <= value <= high:
        raise CaseError.here(f"{what} must be a whole number from {low} to {high:,}, not {value!r}")
    return value
