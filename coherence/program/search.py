"""Finding cases by what a user has in hand: a call, an error's name, a report, a few words."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from coherence.program.cases import Variant
from coherence.program.mistakes import CaseError

# A word with its dots, so that a version stays whole.
WORD = re.compile(r"\w+(?:\.\w+)*")
# Sources name a report as "ROCm/hip issue 3869", and some repositories have moved since.
REPORT_URL = re.compile(r"\S*github\.com/([\w.-]+)/[\w.-]+/(?:issues|pull)/(\d+)\S*")


class Query:
    """Every word must occur, in any order and in any case."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.words = WORD.findall(REPORT_URL.sub(r"\1 \2", text).lower())
        if not self.words:
            raise CaseError(f"--search {text!r} has no word. Try --search hipMemset")
        self._patterns = [_pattern(word) for word in self.words]

    def matches(self, text: str) -> bool:
        text = text.lower()
        return all(pattern.search(text) for pattern in self._patterns)

    def refusal(self, texts: Iterable[str]) -> CaseError:
        """For a search that found nothing in these."""
        whole = " ".join(texts)
        spelled = {word.lower(): word for word in WORD.findall(whole)}
        absent = [word for word in self.words if not _pattern(word).search(whole.lower())]
        hint = "Try fewer words, a call such as hipMemset, or a report's number."
        close = get_close_matches(absent[0], spelled, n=1, cutoff=0.8) if absent else []
        if close and not absent[0][0].isdigit():  # a near number is another report
            hint = f"Did you mean {spelled[close[0]]}?"
        return CaseError(f"--search {self.text!r} matches nothing. {hint}")


def _pattern(word: str) -> re.Pattern[str]:
    """Issue 853 is not in the size 18530, but 5.4 is in 5.4.0."""
    if word[0].isdigit():
        return re.compile(rf"(?<![\d.]){re.escape(word)}(?!\d)")
    return re.compile(re.escape(word))


def description(variant: Variant) -> str:
    return " ".join([variant.id, variant.family, variant.doc, variant.source])


def calls(variant: Variant, apis: Iterable[str]) -> str:
    """Its buffers and steps, under each vendor's names."""
    listing = variant.listing
    return " ".join([*listing.setup(), *(step for api in apis for step in listing.describe(api))])
