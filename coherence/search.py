"""Finds tests by what a user has in hand: a call, an error's name, an issue, or a few words.

The search box of the HTML page (report/page/search.js) is given the same three tables.
"""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from coherence.errors import InputError

# Sources name an issue as "ROCm/hip issue 3869", and some repositories have moved since.
ISSUE_URL = r"\S*github\.com/([\w.-]+)/[\w.-]+/(?:issues|pull)/(\d+)\S*"
# Applied to the query and to the text, so that hipErrorNotFound finds CUDA_ERROR_NOT_FOUND.
SPELLINGS = {"_": "", "cuda|cu(?=blas|module)": "hip", "nccl": "rccl"}
# A word that users type, and the words that tests have for it.
SYNONYMS = {
    "reduction": "reduce",
    "broadcast": "bcast",
    "receive": "recv",
    "copy": "memcpy",
    "copies": "copy|memcpy",
    "allocation": "alloc",
    "callback": "hostfunc",
    "default": "null",
    "unified": "managed",
    "synchronization": "synchronize",
    "synchronisation": "synchronize",
    "synchronise": "synchronize",
}
# A word with its dots, so that a version stays whole, or a parameter with its value.
WORD = re.compile(r"\w+(?:[.=]\w+)*")


class Query:
    """Every word must occur, in any order and in upper or lower case."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.words = WORD.findall(re.sub(ISSUE_URL, r"\1 \2", text))
        if not self.words:
            raise InputError(f"--search {text!r} has no word. Try --search hipMemset")
        self._patterns = [_pattern(word) for word in self.words]

    def matches(self, text: str) -> bool:
        text = _folded(text)
        return all(pattern.search(text) for pattern in self._patterns)

    def refusal(self, texts: Iterable[str]) -> InputError:
        """The error for a search that found nothing in these texts."""
        whole = " ".join(texts)
        spelled = {word.lower(): word for word in WORD.findall(whole)}
        absent = [word.lower() for word in self.words if not Query(word).matches(whole)]
        hint = "Try fewer words, a call such as hipMemset, or an issue's number."
        close = get_close_matches(absent[0], spelled, n=1, cutoff=0.8) if absent else []
        if close and not absent[0][0].isdigit():  # a similar number is a different issue
            hint = f"Did you mean {spelled[close[0]]}?"
        return InputError(f"--search {self.text!r} matches nothing. {hint}")


def _folded(text: str) -> str:
    text = text.lower()
    for pattern, spelling in SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    return text


def _pattern(word: str) -> re.Pattern[str]:
    """Issue 853 is not in the size 18530, but 5.4 is in 5.4.0. A plural finds its singular."""
    word = _folded(word)
    if word[:1].isdigit():
        return re.compile(rf"(?<![\d.]){re.escape(word)}(?!\d)")
    singular = re.sub(r"(?<=[a-z]{3}[^s])s$", "", word)
    synonyms = SYNONYMS.get(word) or SYNONYMS.get(singular)
    return re.compile(re.escape(singular) + (f"|{synonyms}" if synonyms else ""))
