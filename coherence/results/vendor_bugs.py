"""The known vendor bugs of vendor_bugs.toml, and the software stacks that can have each."""

from functools import cache
from importlib.resources import files

import msgspec

from coherence.results.schema import Run


class VendorBug(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, eq=False):
    id: str  # by which a site's known faults name it
    name: str
    source: str
    versions: str  # what is known of them, in words
    workaround: str

    # Where it can be:
    component: str  # of the software stack
    releases: tuple[str, ...]  # how that component's version begins
    avoided_by: dict[str, str] = {}  # with this environment, a violation has another cause

    # What it looks like:
    cause: str
    tests: tuple[str, ...]  # ids; * stands for any text
    fails: tuple[str, ...] = ()  # if one of these passes, a violation has another cause
    # A test that it passes and that a wider fault fails. None is known for a bug that the kit has
    # never seen.
    passes: tuple[str, ...] = ()
    facts: dict[str, tuple[str, ...]] = {}  # if given, these decide in files that store them
    stored_reasons: tuple[str, ...] = ()  # in files that have no causes; {step} is the first step
    certain: bool = False  # set for a match if the run passed such a test

    @property
    def lead(self) -> str:
        if self.certain:
            return "Known vendor bug"
        return f"Looks like a {'known' if self.passes else 'reported'} vendor bug"

    @property
    def lines(self) -> list[str]:
        """Plain sentences: its name, the versions, the source and the workaround."""
        return [
            f"{self.lead} ({self.id}): {self.name}.",
            f"Versions: {self.versions}.",
            f"Source: {self.source}.",
            f"Workaround: {self.workaround}",
        ]

    def can_be_in(self, run: Run) -> bool:
        """The emulator runs the vendor's own runtime. The simulator and its stand-in do not."""
        loaded = run.stack.components.get(self.component)
        if not loaded or run.quirks or (run.simulated and not run.emulated):
            return False
        if self.avoided_by.items() & run.stack.environment.items():
            return False
        return f"{loaded.version}.".startswith(tuple(f"{release}." for release in self.releases))


@cache
def vendor_bugs() -> dict[str, VendorBug]:
    """By id."""
    text = files(__package__).joinpath("vendor_bugs.toml").read_bytes()
    tables = msgspec.toml.decode(text, type=dict[str, list[VendorBug]])
    return {bug.id: bug for bug in tables["bug"]}


def known_since(case: str) -> str:
    """The bugs that a whole case of the catalogue is about, with their versions and sources."""
    found = (bug for bug in vendor_bugs().values() if {case, f"{case}[*"} & {*bug.tests})
    return " ".join(f"{bug.name}: {bug.versions} ({bug.source})." for bug in found)
