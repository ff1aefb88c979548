"""A row of the table: functions that share their parameters, and the code that records them."""

from typing import Literal, NamedTuple


def words(count: int) -> str:
    """Parameters that forward that many arguments. A function that has fewer ignores the rest."""
    return ", ".join(f"Word word{number}" for number in range(count))


ANY = words(24)  # forwards the registers and stack of any call with no floating-point argument


class Name(NamedTuple):
    symbol: str
    shown: str
    api: Literal["HIP", "CUDA", "NO_API"] = "NO_API"
    per_thread: bool = False


class Row(NamedTuple):
    """The code is C++. It can use the parameters, `call`, and after the real call `status`."""

    names: tuple[Name, ...]
    parameters: str
    before: str = ""
    after: str = ""  # if the call succeeded
    always: str = ""  # after it, even if it failed
    family: Literal["RUNTIME", "LIBRARY", "MPI", "REGISTRATION"] = "RUNTIME"
    fallback: str = ""  # returns the result if the library lacks the function

    @property
    def typed(self) -> list[tuple[str, str]]:
        """Each parameter's type and name."""
        parts = (each.strip().rpartition(" ") for each in self.parameters.split(",") if each)
        return [(kind, name) for kind, _, name in parts]


def gpu(names: str, per_thread: str = "") -> tuple[Name, ...]:
    """A name with no prefix stands for both HIP's function and the CUDA runtime's.

    `per_thread` is CUDA's suffix for the form with a per-thread default stream, if there is one."""
    found = []
    for name in names.split():
        hip, cuda = "hip" in name[:8], name.lstrip("_").startswith("cu")
        if not cuda:
            found += _forms(name if hip else f"hip{name}", "HIP", per_thread and "_spt")
        if not hip:
            found += _forms(name if cuda else f"cuda{name}", "CUDA", per_thread)
    return tuple(found)


def _forms(symbol: str, api: Literal["HIP", "CUDA"], suffix: str) -> list[Name]:
    shown = symbol.lstrip("_").removesuffix("_v2")
    plain = Name(symbol, shown, api)
    return [plain, Name(symbol + suffix, shown, api, per_thread=True)] if suffix else [plain]


def library(names: str) -> tuple[Name, ...]:
    return tuple(Name(name, name) for name in names.split())


def mpi(names: str, suffix: str = "") -> tuple[Name, ...]:
    """Open MPI's Fortran layer calls the PMPI_ names."""
    return tuple(
        Name(f"{prefix}{name}{suffix}", f"MPI_{name}")
        for name in names.split()
        for prefix in ("MPI_", "PMPI_")
    )
