"""The data that writes store and checks expect, as C++ expressions."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from coherence.oracle import Origin, Tags, Term, Value
from coherence.oracle.tags import SLOTS, stride
from coherence.program import Buffer
from coherence.program.handles import WORD

ENUMS = {
    "word": "Write",
    "module": "Write",
    "bias": "Bias",
    "counter": "Counter",
    "amount": "Amount",
}


class Expected(NamedTuple):
    """Byte n holds what the `fill` kernel would store at byte n + moved."""

    pattern: str  # two C++ arguments: the first word, and the slope from each word to the next
    moved: int


def name(of: Origin) -> str:
    return f"{of.kind}{of.number if of.kind == 'fill' else of.number + 1}"


def enums(tags: Tags) -> dict[str, tuple[list[str], int]]:
    """For each kind of write: its names, and the stride from one rank or trial to the next."""
    kinds = defaultdict(list)
    for origin, slot in tags.memsets.items():
        repeats = len(tags.memsets) > SLOTS
        kinds["Memset"].append(f"{name(origin)} = {slot}" if repeats else name(origin))
    for origin, kind in tags.kinds.items():
        kinds[ENUMS[kind]].append(name(origin))
    counts = {kind: len(members) for kind, members in kinds.items()}
    counts["Memset"] = min(len(tags.memsets), SLOTS)
    return {kind: (members, stride(counts[kind])) for kind, members in kinds.items()}


def tags_of_one_trial(tags: Tags) -> dict[str, list[int]]:
    """The tag of each write on each rank, by the write's name. The plain form runs one trial."""
    trials = np.zeros(1, np.int64)
    return {
        name(origin): [int(tags.of(Term(origin, rank), trials)[0]) for rank in range(tags.ranks)]
        for origin in tags.origins
    }


def old_contents(tags: Tags, buffer: Buffer) -> str:
    """The pattern that a buffer holds before the steps."""
    return expected(tags, Value((Term(Origin("fill", buffer.number), 0),)), rank=0).pattern


def expected(tags: Tags, value: Value, rank: int) -> Expected:
    """The data that `rank` must find where this value is stored."""

    def tag(of: Term) -> str:
        if of.origin in tags.chosen:
            return f"0x{0x01010101 * tags.chosen[of.origin]:08x}u"
        return f"tag({name(of.origin)}{'' if of.rank == rank else ', peer'})"

    terms = sorted(_times(term.times, tag(term)) for term in value.terms)
    sloped = [term for term in value.terms if tags.kinds.get(term.origin) == "word"]
    slopes = sum(term.times for term in sloped)
    # The terms of a sum may have moved by different amounts; the rest goes into word 0.
    words, rest = divmod(sum(term.times * (term.moved or 0) for term in sloped), slopes or 1)
    if rest:
        terms.append(_times(rest, "SLOPE"))
    # A memset's bytes are all equal, so it does not matter how far they have moved.
    is_memset = all(term.origin not in tags.kinds for term in value.terms) and len(terms) == 1
    shift = 0 if is_memset else value.shift
    slope = _times(slopes, "SLOPE") if slopes else "0"
    return Expected(f"{' + '.join(terms)}, {slope}", WORD * words + shift)


def _times(factor: int, word: str) -> str:
    return word if factor == 1 else f"{factor % 2**32}u * {word}"
