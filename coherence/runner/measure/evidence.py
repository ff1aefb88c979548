"""Says where a wrong value came from."""

from collections.abc import Sequence
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from coherence.facts import StepFacts
from coherence.gpu import host
from coherence.oracle import Analysis, Origin, Tags, Term, Value
from coherence.oracle.step_facts import step_facts
from coherence.oracle.values import SEPARATE_TERMS
from coherence.program import flows
from coherence.results.schema import Evidence
from coherence.runner.execute.checks import Mismatch
from coherence.runner.rank.ranks import Ranks
from coherence.wording.steps import the_step

OLD_CONTENTS = "the old contents"
LOOK_BACK = 3  # trials
SEARCHED = 1 << 25  # bytes; among many more, any word would be found by chance


class Decoder:
    def __init__(self, analysis: Analysis, ranks: Sequence[int], wrong: Mismatch) -> None:
        """`ranks` are the team's, as the world numbers them."""
        self.listing, self.api = analysis.listing, analysis.api
        self.ranks, self.wrong = ranks, wrong
        self.tags, self.right = Tags(self.listing, len(ranks)), wrong.check.value
        self.known = range(wrong.start, min(wrong.stop, wrong.start + 4))  # the bytes of `word`
        self.expected = self._word(self.right)

    def _words(self, values: Sequence[Value], ago: int = 0) -> NDArray[np.int64]:
        """What each value holds in the known bytes, packed as the wrong word is."""
        first = self.tags.words(values, np.array([self.wrong.trial - ago]))[0].astype(np.int64)
        slopes = np.array([self.tags.slope(value) for value in values], np.int64)
        shifts = np.array([value.shift for value in values], np.int64)
        packed = np.zeros(len(values), np.int64)
        for offset in self.known:
            word, byte = np.divmod(offset + shifts, 4)
            packed |= ((first + slopes * word) >> 8 * byte & 0xFF) << offset % 4 * 8
        return packed

    def _word(self, value: Value) -> int:
        return int(self._words([value])[0])

    @property
    def where(self) -> str:
        buffer = self.wrong.check.span.buffer
        if buffer.end_of is None:
            return str(buffer)
        step = self.listing.steps[buffer.end_of]
        return f"what {self._step(buffer.end_of)} {'delivered' if step.uses_mpi else 'read'}"

    @property
    def writer(self) -> int | None:
        """The step that should have stored the right value."""
        due = self.right.terms[0].origin
        return due.number if due.kind == "step" else None

    def holds(self, other: Value) -> bool:
        """Whether the wrong word is `other`, or a sum in which some ranks gave their part of it."""
        if len(other.terms) == len(self.right.terms) > 1:
            return self._mixture(other.terms) is not None
        return self._word(other) == self.wrong.word

    def evidence(self, ranks: Ranks, late: int | None, note: str) -> tuple[Evidence, list[int]]:
        """With the ranks whose data it was. `late` is the step that lost a race."""
        text, makers = self._explain(late)
        evidence = Evidence(
            rank=ranks.world.rank,
            host=ranks.host,
            where=self.where,
            expected=f"{self.expected:#010x}",
            found=f"{self.wrong.word:#010x}",
            text=f"{text} ({note})" if note else text,
        )
        return evidence, makers

    def _explain(self, late: int | None) -> tuple[str, list[int]]:
        these = f"bytes {self.wrong.start}-{self.wrong.stop - 1}"
        due = self.right.terms[0].origin
        undone = "finished" if late is not None and self.listing.steps[late].uses_mpi else "run"
        cause = "" if late is None else f"; {self._step(late)} had not {undone}"
        owners = sorted({self.ranks[term.rank] for term in self.right.terms})
        if self._ending == "check_error":
            return "the last error was still that of an earlier call", owners
        single, stale = self._single(), self._stale_sum()
        if not single and not stale and (home := self._home()) is not None:
            return f"{these} are misplaced: the first of them hold what belongs at {home:,}", owners
        if single := single or (None if stale else self._moved()):
            (origin, rank, *_), ago = single
            if ago:
                cause = f", from {ago} trial{'s' if ago > 1 else ''} before"
            elif origin != due and {origin, due} <= self.tags.biases:
                found, right = (self.listing.buffers[each.number] for each in (origin, due))
                mixed = f"the bias in {found}, not the one in {right}"
                return f"{these} hold {mixed}: the product ran with another's pointer", owners
            elif origin.kind == "stale":
                cause = ""
            elif (origin, rank) == self.right.terms[0][:2] and len(self.right.terms) == 1:
                return f"{these} hold {self._origin(origin)}, but from another offset", owners
            elif origin == Origin("step", -1 if late is None else late):
                cause = "; it ran late, and erased a newer value"
            owner = f" on rank {self.ranks[rank]}" if len(self.ranks) > 1 else ""
            return f"{these} hold {self._origin(origin)}{owner}{cause}", [self.ranks[rank]]
        if stale:
            origin, makers = stale
            whose = f"rank{'s' if len(makers) > 1 else ''} {', '.join(map(str, makers))}"
            return f"{these} hold a sum with {self._origin(origin)} from {whose}{cause}", makers
        return f"{these} hold a value that no write of this trial stored", owners

    @property
    def _ending(self) -> str | None:
        """The function of the step whose own buffer is wrong."""
        index = self.wrong.check.span.buffer.end_of
        return None if index is None else self.listing.steps[index].call.function

    def _step(self, index: int) -> str:
        return the_step(self._facts, index + 1)

    @cached_property
    def _facts(self) -> list[StepFacts]:
        return step_facts(self.listing, self.api)

    def _origin(self, origin: Origin) -> str:
        if origin.kind == "step":
            return f"what {self._step(origin.number)} wrote"
        if origin.kind == "stale":
            return f"what another module's kernel wrote in place of {self._step(origin.number)}"
        buffer = self.listing.all_buffers[origin.number]
        index = buffer.end_of
        if index is not None and isinstance(flows.read(self.listing.steps[index].flow), flows.End):
            return f"the message that was sent to {self._step(index)}"
        several = len(self.listing.buffers) > 1 or buffer.end_of is not None
        return OLD_CONTENTS + (f" of {buffer}" if several else "")

    @property
    def _origins(self) -> list[Origin]:
        """In a long program two memsets can store one byte; the nearer one is the likelier."""
        near = self.writer if self.writer is not None else self.wrong.check.span.buffer.end_of or 0
        memsets = sorted(self.tags.memsets, key=lambda origin: abs(origin.number - near))
        return [*memsets, *self.tags.origins[len(memsets) :]]

    @property
    def _candidates(self) -> list[Term]:
        likely = self.right.terms[0].rank
        ranks = sorted(range(len(self.ranks)), key=lambda rank: rank != likely)
        return [Term(origin, rank) for rank, origin in product(ranks, self._origins)]

    def _single(self) -> tuple[Term, int] | None:
        """A write whose bytes are where it put them, or have moved as the right ones have."""
        terms = self._candidates
        places = dict.fromkeys([(self.right.terms[0].moved or 0, self.right.shift), (0, 0)])
        for ago, (moved, shift) in product(range(LOOK_BACK + 1), places):
            values = [Value((term._replace(moved=moved),), shift) for term in terms]
            for found in np.flatnonzero(self._words(values, ago) == self.wrong.word):
                return terms[found], ago
        return None

    def _found(self, value: Value, start: int, stop: int) -> int | None:
        """The offset in that range at which this value has the known bytes, if they are a word."""
        if len(self.known) < 4 or not (slope := self.tags.slope(value)):
            return None
        word = int(self.tags.words([value], np.array([self.wrong.trial]))[0, 0])
        wanted = bytes(self.wrong.word >> offset % 4 * 8 & 0xFF for offset in self.known)
        for low in range(start, min(stop, start + SEARCHED), host.CHUNK):
            high = min(low + host.CHUNK + 3, stop)
            data = host.pattern(word, slope, low + value.shift, high + value.shift)
            if (at := data.tobytes().find(wanted)) >= 0:
                return low + at
        return None

    def _home(self) -> int | None:
        return self._found(self.right, self.wrong.check.span.start, self.wrong.check.span.stop)

    def _moved(self) -> tuple[Term, int] | None:
        """A write of this trial whose bytes a copy has brought here from elsewhere."""
        terms = self._candidates
        size = min(max(buffer.size for buffer in self.listing.all_buffers), SEARCHED // len(terms))
        found = (term for term in terms if self._found(Value((term,)), 0, size) is not None)
        return next(((term, 0) for term in found), None)

    def _stale_sum(self) -> tuple[Origin, list[int]] | None:
        """Finds the ranks that, giving one other write's value, would make this sum."""
        terms = self.right.terms
        for origin in self._origins if len(terms) > 1 else ():
            if makers := self._mixture([term._replace(origin=origin) for term in terms]):
                return origin, makers
        return None

    def _mixture(self, others: Sequence[Term]) -> list[int] | None:
        """The ranks whose terms, swapped for their `others`, make the wrong sum."""
        terms = self.right.terms
        if len(terms) > SEPARATE_TERMS:  # too many subsets, so all or none
            everyone = self._word(Value(tuple(others))) == self.wrong.word
            return sorted({self.ranks[term.rank] for term in terms}) if everyone else None
        sums = np.array([self.expected], np.int64)
        for pair in zip(others, terms, strict=True):
            stale, fresh = (self._word(Value((term,))) for term in pair)
            sums = np.concatenate((sums, sums + stale - fresh))
        for subset in np.flatnonzero(sums % 2**32 == self.wrong.word):
            return [self.ranks[term.rank] for n, term in enumerate(terms) if subset >> n & 1]
        return None
