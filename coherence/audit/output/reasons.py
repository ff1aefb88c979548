"""The words for each doubt, and for each outcome of --confirm."""

from typing import NamedTuple

from coherence.audit.findings import Doubt, Outcome


class Explanation(NamedTuple):
    why: str
    advice: str = ""  # a sentence, for a finding that stays open


DOUBTS: dict[Doubt, str] = {
    "kernel-reads": "the kernel can reach this allocation, and its reads cannot be measured",
    "unmeasured": "the kernel can reach this allocation, and no sample saw it write these bytes",
    "varies": "these bytes were written by other launches from that line, with other arguments",
    "other-writer": "a receive, a window, a peer or a thread may have written these bytes instead",
    "atomics": "both kernels may use atomics",
    "flag": "a kernel then sets a word that the CPU may poll",
    "string": "the load is in a string function, which may read past the string's end and "
    "ignore those bytes",
    "threads": "the two threads may be ordered by something that is not traced, such as atomics",
    "not-modelled": "a call between the two is not modelled, and may order them",
    "unseen-wait": "a module that is not traced may wait between the two calls",
    "visibility": "the write has finished, but nothing guarantees that it is visible",
    "no-fence": "the awaited event was created without a system fence",
    "disputed": "a disputed rule orders the two calls, and no runtime is known to break it",
    "datatype": "the MPI datatype was too large to map, so its gaps count too",
    "no-overlap-seen": "the threads did not overlap in this run",
    "shared-memory": "the variable has no device copy of its own here, so it is not known which "
    "of the two the other call means",
    "put-back": "the kernel was not seen to change this variable, so the copy may only put back "
    "what the host had",
    "only-hip": "only HIP's rule for pageable copies or for the null stream orders the two calls, "
    "so a directive may be missing",
}
BY_HAND = "Check by hand whether both calls use these bytes."
OUTCOMES: dict[Outcome, Explanation] = {
    "differs": Explanation("the data changed with the order of the two calls, in two runs"),
    "fails": Explanation("the application failed in only one order of the two calls, in two runs"),
    "reversed": Explanation("both calls use these bytes, and they did run in the other order"),
    "same": Explanation("the data was the same in both orders of the two calls"),
    "not-reversed": Explanation(
        "the two calls never ran in the other order, because of a wait or a late message",
        "No rule guarantees that order, so check by hand whether both calls use these bytes.",
    ),
    "constant": Explanation(
        "the data never changed, so a wrong order could not have shown",
        "Audit and confirm a run in which these bytes change, such as one with more steps.",
    ),
    "noise": Explanation(
        "memory that these calls can reach differs even between two runs in the same order",
        "Make the run repeatable, with fixed seeds and no atomics on floats, or check by hand.",
    ),
    "other-calls": Explanation(
        "the application does not make the same calls in each run",
        "Make the run repeatable, with a fixed number of steps and fixed seeds, or check by hand.",
    ),
    "other-program": Explanation(
        "--confirm was given another command or another build than the audit",
        "Audit that command first, or confirm with the audit's command and build.",
    ),
    "timeout": Explanation(
        "a run of the experiment reached its time limit",
        "Audit and confirm a shorter run, or check by hand.",
    ),
    "unfinished": Explanation(
        "some GPU work waits for later calls, so the application cannot run one call at a time",
        BY_HAND,
    ),
    "atomics": Explanation(
        "both kernels write these bytes, and with atomics either order can be right",
        "Check by hand that both use only atomics there.",
    ),
    "unstable": Explanation(
        "the data differed, but first in memory that atomics or other ranks write in any order",
        BY_HAND,
    ),
    "spoilt": Explanation(
        "a run was not recorded in full, or the application frees a receive before it is done",
        "Raise --trace-limit if the run is long, or check by hand.",
    ),
    "cpu": Explanation(
        "one side is the CPU, and --confirm cannot reorder its loads and stores", BY_HAND
    ),
    "no-experiment": Explanation(
        "no delay can reverse these calls (for example a free, or two nodes of one graph)", BY_HAND
    ),
    "no-delay": Explanation(
        "this runtime cannot be delayed: only LLVM's target tasks can, and OpenACC's queues on "
        "NVIDIA's GPUs",
        BY_HAND,
    ),
    "with-race": Explanation(
        "reversing these calls also reverses another finding, which may explain the difference",
        "Fix that one, then audit and confirm again.",
    ),
    "no-runs": Explanation(
        "the limit of --runs was reached before this finding was settled",
        "Run --confirm again, or give it more with --runs: a proof takes at least 4.",
    ),
}
