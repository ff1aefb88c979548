"""The result of replaying one trace. Its call sites are still addresses, and not yet lines."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from coherence.audit.call_names import is_library
from coherence.audit.confirm.instances import Instances
from coherence.audit.confirm.plan import PlanRow
from coherence.audit.replay.pairs import Pair
from coherence.audit.trace import records as r
from coherence.audit.trace.records import End, Failed, Module, Site, Start, UntracedModule


@dataclass
class RankReport:
    path: Path
    no_depend: frozenset[str] = frozenset()  # keys of sites whose source has no depend clause
    start: Start | None = None  # None if the trace ends before its first record
    end: End | None = None
    failed: Failed | None = None
    modules: dict[int, Module] = field(default_factory=dict)
    sites: dict[int, Site] = field(default_factory=dict)
    kernels: dict[int, str] = field(default_factory=dict)
    pairs: list[Pair] = field(default_factory=list)
    calls: int = 0
    mpi_calls: int = 0
    runtime_calls: int = 0  # the calls that can only be HIP's or CUDA's
    launches: Counter[tuple[int, int]] = field(default_factory=Counter)  # by site and kernel
    samples: Counter[tuple[int, int]] = field(default_factory=Counter)
    not_modelled: Counter[str] = field(default_factory=Counter)
    unseen: dict[str, UntracedModule] = field(default_factory=dict)  # by the module's file name
    offload: set[r.Offload] = field(default_factory=set)
    lost_depend: set[int] = field(default_factory=set)  # sites that may have lost their clause
    unknown_mpi: str | None = None
    allocated_bytes: int = 0
    unwatched_bytes: int = 0
    instances: dict[Pair, Instances] = field(default_factory=dict)  # for --confirm
    polls: list[PlanRow] = field(default_factory=list)
    exposed: set[str] = field(default_factory=set)  # allocation sites that other ranks may write
    watchpoints: int = 0
    refused: str | None = None
    forgotten: int = 0

    @property
    def rank(self) -> int:
        return self.start.rank if self.start else 0

    @property
    def ending(self) -> str:
        return self.end.why if self.end else "cut" if self.start else "empty"

    def note(self, record: r.Record) -> None:
        match record:
            case r.WatchpointSet():
                self.watchpoints += 1
            case r.Module(number):
                self.modules[number] = record
            case r.Site(number):
                self.sites[number] = record
            case r.DirectiveLine(number, place):
                self.sites[number] = replace(self.site(number), directive=place)
            case r.Kernel(number, name):
                self.kernels[number] = text(name)
            case r.UntracedModule(module):
                self.unseen.setdefault(PurePosixPath(text(module)).name, record)
            case r.Offload():
                self.offload.add(record)
            case r.UnknownMpi(library):
                self.unknown_mpi = text(library)
            case r.NoWatchpoints(reason):
                self.refused = text(reason)
            case r.Failed():
                self.failed = self.failed or record
            case r.Start():
                self.start = record
            case r.End():
                self.end = record

    def name_directive(self, record: r.Directive) -> None:
        """Under LLVM, what a target task does is known only once it has run."""
        if (site := self.site(record.site)).call == "omp target" and record.step != "compute":
            what = "update" if record.step == "update" else f"{record.step} data"
            self.sites[record.site] = replace(site, call=f"omp target {what}")

    def is_by_library(self, site: int) -> bool:
        callers = (self.modules.get(module) for module, _ in self.site(site).frames[:1])
        return any(it and is_library(text(it.path)) for it in callers)

    def kernel(self, number: int) -> str | None:
        return self.kernels.get(number) or None

    def site(self, number: int) -> Site:
        """The recorder defines each site before it uses it, so only an edited trace lacks one."""
        return self.sites.get(number) or Site(number, "an unknown call", "", (), ())


def text(name: bytes) -> str:
    return name.decode(errors="replace")
