"""Describes what the audit saw and what it did not, so that no finding does not imply no race."""

from collections.abc import Sequence
from typing import NamedTuple

from coherence.audit import status
from coherence.audit.findings import Audit, Coverage, Finding, Gap, KernelSite
from coherence.audit.output import names
from coherence.errors import Exit
from coherence.report.words import count, some

RUNTIMES = {
    "stand-in": "The application ran on a stand-in for the GPU runtime, not on a GPU.",
    "emulator": "The application ran on an emulator, not on a GPU.",
    "host": "The application's directives ran on the host, not on a GPU.",
}
MODELS = {"hip": "HIP", "cuda": "CUDA", "openmp": "OpenMP", "openacc": "OpenACC"}
# What no audit can see. These limits are not reported as gaps.
LIMITS = (
    "Code that this run did not reach, with this input.",
    "The CPU's loads and stores to bytes that had no watchpoint.",
    "A host function's own loads and stores, unless those bytes had a watchpoint.",
    "Races between ranks: a one-sided call or an IPC peer against the target's own work.",
    "Memory that a kernel reaches through a pointer that the audit never saw: one into memory "
    "from malloc, or in a table that changes after its samples.",
    "A use after a free, which a memory checker finds.",
)
NO_LINE = {
    "debug": "Some places have no file and line. To get them, build with -g; -O2 may stay.",
    "generated": "Some calls have no file and line, because they come from code that was compiled "
    "during the run, as Julia's is.",
    "library": "Some calls have no file and line, because only a library's code is on their call "
    "stacks. If that code is yours, name its folder with --source DIR.",
}
MAX_FILES = 3


class Fact(NamedTuple):
    subject: str
    text: str
    partial: bool = False


def verdict(audit: Audit) -> str:
    if not audit.coverage.calls and not audit.findings:
        return "No call was observed, so this says nothing about races."
    code, races = status.exit_code(audit), status.of_certainty(audit, "race")
    counts = [
        _counted(races, "race"),
        _counted(audit.gaps, "gap", " in which a race could hide"),
        _counted(status.of_certainty(audit, "possible"), "possible race"),
        _counted(status.of_certainty(audit, "note"), "note"),
        _counted(status.of_certainty(audit, "cleared"), "cleared finding"),
    ]
    found = ", ".join(filter(None, counts))
    if code == Exit.OK and not races:
        return f"No race in what was seen{found and f'; {found}'}."
    lead = {Exit.INCOMPLETE: "Incomplete: ", Exit.UNDECIDED: "Undecided: "}.get(code, "")
    return f"{lead}{found}."


def _counted(found: Sequence[Finding | Gap], noun: str, meaning: str = "") -> str:
    accepted = sum(it.accepted for it in found)
    text = count(len(found), noun) + (meaning if accepted < len(found) else "")
    known = f" ({accepted:,} accepted as known)" if accepted else ""
    return text + known if found else ""


def models(audit: Audit) -> str:
    return ", ".join(MODELS.get(it, it) for it in audit.models or [audit.api])


def caveats(audit: Audit) -> list[str]:
    """Notices that apply to the whole audit."""
    found = []
    if audit.runtime != "real":
        found.append(RUNTIMES[audit.runtime])
    if audit.contract != audit.api:
        api, contract = audit.api.upper(), audit.contract.upper()
        found.append(f"Its {api} calls were judged by {contract}'s rules.")
    return found


def about_lines(audit: Audit) -> list[str]:
    """Says why a finding's call has no line, or may have a better one."""
    sides = [side for finding in audit.findings for side in (finding.earlier, finding.later)]
    reasons = {it.no_line or "debug" for it in sides if it.file is None}
    found = [text for reason, text in NO_LINE.items() if reason in reasons]
    if files := sorted({it.passed_over for it in sides if it.passed_over}):
        found.append(
            f"Lines in {some(files, MAX_FILES)} were taken for a library's. If that code is "
            "yours, name each of your source folders with --source DIR."
        )
    return found


def facts(audit: Audit, most: int) -> list[Fact]:
    """A list of names stops after `most` of them."""
    seen = audit.coverage
    found = [_ranks(seen), _kernels(seen), _watchpoints(seen), _not_modelled(seen, most)]
    if lines := seen.dropped_depend:
        text = (
            f"gfortran has dropped the depend clause at {some(lines, most)}, which is taken to "
            "name all memory; on an AMD GPU, give `target` a line of its own"
        )
        found.append(Fact("dependences", text, partial=True))
    if not seen.mpi_calls:
        found.append(Fact("MPI", "no call was seen; a statically linked MPI cannot be traced"))
    return found


def site(kernel: KernelSite) -> str:
    return f"{names.call(kernel)} at {names.where(kernel)}"


def _ranks(seen: Coverage) -> Fact:
    traced, calls = names.ranks(seen.ranks), count(seen.calls, "call")
    job = ", in a job of unknown size" if seen.job_size is None else f" of {seen.job_size:,}"
    partial = len(seen.ranks) < (seen.job_size or 0) or not seen.calls
    return Fact("traced", f"{traced}{job}; {calls}", partial=partial)


def _kernels(seen: Coverage) -> Fact:
    """This is never marked partial, since what the samples miss is reported as a possible race."""
    if not seen.kernels:
        return Fact("kernels", "no launch was seen")
    launches = sum(kernel.launches for kernel in seen.kernels)
    text = f"{launches:,} launch{'' if launches == 1 else 'es'}"
    return Fact("kernels", f"{text} from {count(len(seen.kernels), 'call site')}")


def _watchpoints(seen: Coverage) -> Fact:
    if seen.watchpoints_refused is not None:
        how = "partly" if seen.watchpoints else "not"
        text = f"{how} watched: the system refused watchpoints ({seen.watchpoints_refused})"
        return Fact("CPU accesses", text, partial=True)
    if not seen.watchpoints:
        return Fact("CPU accesses", "not watched: no watchpoint was set")
    return Fact("CPU accesses", f"sampled, with {count(seen.watchpoints, 'watchpoint')}")


def _not_modelled(seen: Coverage, most: int) -> Fact:
    commonest = sorted(seen.not_modelled.items(), key=lambda item: -item[1])
    calls = [f"{call} ({count(times, 'call')})" for call, times in commonest]
    return Fact("not modelled", some(calls, most) or "none of the calls seen", partial=bool(calls))
