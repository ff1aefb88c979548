"""What the audit saw and what it did not, so that finding nothing is never a silent all-clear."""

from typing import NamedTuple

from coherence.audit.findings import Audit, Coverage, KernelSite
from coherence.audit.output import names
from coherence.audit.output.words import of_certainty
from coherence.report.words import count, some

RUNTIMES = {
    "stand-in": "The application ran on a stand-in for the GPU runtime, not on a GPU.",
    "emulator": "The application ran on an emulator, not on a GPU.",
}


class Fact(NamedTuple):
    subject: str
    text: str
    partial: bool = False


def verdict(audit: Audit) -> str:
    races, possible = (len(of_certainty(audit, kind)) for kind in ("race", "possible"))
    if not audit.coverage.calls and not audit.findings:
        return "No call was observed, so this says nothing about races."
    found = count(races, "race") if races else "No race in what was seen"
    if not races and (gaps := sum(not gap.accepted for gap in audit.gaps)):
        found = f"Incomplete: {count(gaps, 'gap')} in which a race could hide"
    if accepted := sum(finding.accepted for finding in of_certainty(audit, "race")):
        found += f" ({accepted:,} accepted as known)"
    return f"{found}, and {count(possible, 'possible race')}." if possible else f"{found}."


def caveats(audit: Audit) -> list[str]:
    """What changes the meaning of the whole audit."""
    found = []
    if audit.runtime != "real":
        found.append(RUNTIMES[audit.runtime])
    if audit.contract != audit.api:
        api, contract = audit.api.upper(), audit.contract.upper()
        found.append(f"Its {api} calls were judged by {contract}'s rules.")
    return found


def facts(audit: Audit, most: int) -> list[Fact]:
    """A list of names stops after `most` of them."""
    seen = audit.coverage
    found = [_ranks(seen), _kernels(seen, most), _memory(seen), _watchpoints(seen)]
    found.append(_not_modelled(seen, most))
    if not seen.mpi_calls:
        found.append(Fact("MPI", "no call was seen; an MPI that is linked statically cannot be"))
    return found


def site(kernel: KernelSite) -> str:
    return f"{names.kernel(kernel.kernel, kernel.call)} at {names.where(kernel)}"


def _ranks(seen: Coverage) -> Fact:
    traced, calls = names.ranks(seen.ranks), count(seen.calls, "call")
    if seen.job_size is None:
        return Fact(
            "traced", f"{traced}, in a job of unknown size; {calls}", partial=not seen.calls
        )
    partial = len(seen.ranks) < seen.job_size or not seen.calls
    return Fact("traced", f"{traced} of {seen.job_size:,}; {calls}", partial=partial)


def _kernels(seen: Coverage, most: int) -> Fact:
    if not seen.kernels:
        return Fact("kernels", "no launch was seen")
    missed = [site(kernel) for kernel in seen.kernels if not kernel.samples]
    measured = len(seen.kernels) - len(missed)
    text = f"writes were measured at {measured:,} of {count(len(seen.kernels), 'launch site')}"
    if missed:
        text += f"; not at {some(missed, most)}"
    return Fact("kernels", text, partial=bool(missed))


def _memory(seen: Coverage) -> Fact:
    held = count(seen.allocated_bytes, "byte")
    if not seen.unwatched_bytes:
        return Fact("memory", f"a rank held up to {held}, and no sample left any out")
    text = f"up to {seen.unwatched_bytes:,} of a rank's {held} were not watched for kernels' writes"
    return Fact("memory", text, partial=True)


def _watchpoints(seen: Coverage) -> Fact:
    if seen.watchpoints_refused is not None:
        text = f"not watched: the system refused watchpoints ({seen.watchpoints_refused})"
        if seen.watchpoints:
            text = f"partly {text.removeprefix('not ')}"
        return Fact("CPU accesses", text, partial=True)
    if not seen.watchpoints:
        return Fact("CPU accesses", "not watched: no watchpoint was set")
    return Fact("CPU accesses", f"sampled, with {count(seen.watchpoints, 'watchpoint')}")


def _not_modelled(seen: Coverage, most: int) -> Fact:
    commonest = sorted(seen.not_modelled.items(), key=lambda item: -item[1])
    calls = [f"{call} ({count(times, 'call')})" for call, times in commonest]
    return Fact("not modelled", some(calls, most) or "none of the calls seen", partial=bool(calls))
