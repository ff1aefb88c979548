"""Mistakes in a case, laid at the line that made them."""

import inspect
from collections.abc import Collection
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
PACKAGE = str(Path(__file__).parent)


def caller() -> str:
    """The file and line of the nearest frame that is not the builder's."""
    frame = inspect.currentframe()
    while frame:
        file = frame.f_code.co_filename
        if not file.startswith(PACKAGE) and not file.endswith("contextlib.py"):
            return f"{file}:{frame.f_lineno}"
        frame = frame.f_back
    return "<unknown>"


class CaseError(ValueError):
    """A case, a case file or a selection that cannot be used."""

    @classmethod
    def here(cls, message: str) -> "CaseError":
        return cls(f"{caller()}: {message}")


def require(holds: object, message: str) -> None:
    if not holds:
        raise CaseError.here(message)


def one_of(value: T, choices: Collection[T], what: str) -> T:
    listed = ", ".join(map(str, choices))
    known = any(isinstance(value, type(each)) and value == each for each in choices)
    require(
        known and not isinstance(value, bool), f"unknown {what} {value!r}; choose from {listed}"
    )
    return value


def whole_number(value: int, low: int, high: int, what: str) -> int:
    fits = type(value) is int and low <= value <= high
    require(fits, f"{what} must be a whole number from {low} to {high:,}, not {value!r}")
    return value
