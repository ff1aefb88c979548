"""A row's stored reason, evidence and fix, for a reader who has not read the manual.

The stored texts use the kit's terms, and programs match on them. They are reworded only when shown,
so the results of every release read alike.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from coherence.report import patterns
from coherence.results.advice import fix_failed
from coherence.results.rows import Row
from coherence.results.schema import ConflictResult, Result

_WITHOUT = "without the synchronization"
_REWORDED = [
    (r"its control is masked: ", f"it is right even {_WITHOUT}, because "),
    (r"its control is unseen: ", f"it is right even {_WITHOUT}: "),
    (r"its control is exposed: but never behind the gate, so the gate has no proven power here",
     f"it goes wrong {_WITHOUT}, but never in a delayed trial, so the delay proves nothing here"),
    (r"its control is exposed: but", f"it goes wrong {_WITHOUT}, but"),
    (r"its control is skipped: ", f"it cannot be tried {_WITHOUT}: "),
    (r"its control is (\w+): ", rf"the same steps {_WITHOUT} ended as \1: "),
    (r"no safe control exists: this ordering cannot be weakened",
     "this synchronization cannot be taken out safely, to show that the test can fail"),
    (r"the control that it names has no race", "the racy form that the case names has no race"),
    (r"a control of the whole program", "the racy form that the case names"),
    (r"it has no control, and leaves", "there is no synchronization to remove, and it leaves"),
    (r"(no synchronization can be taken out of it|no ordering that a check could observe); "
     r"each check was shown to reject other data",
     "there is no synchronization to remove. The checks were tried against deliberately wrong "
     "values"),
    (r"(\d+ of \d+) orderings (was|were) proven\. Not proven:",
     r"\1 synchronizations \2 shown to matter. Not shown:"),
    (r"that ordering cannot fail", "that wait cannot fail"),
    (r"waited, though it need not", "waited, which nothing promises"),
    (r"^gates are off|(?<=: )gates are off", "nothing was delayed (--no-gates)"),
    (r"no gate can force", "no delay can force"),
    (r"the gate always ran out before the ordering step", "the delay always ended before the wait"),
    (r"the gate always ran out", "the delay always ended"),
    (r"the gate held, and yet the data was right",
     "the GPU was delayed, and yet the data was right"),
    (r"the initial fill", "the old contents"),
    (r"the kit's end of step", "the peer's buffer for step"),
    (r"\bevent on null\b", "event on the null stream"),
    (r"\bmake null wait", "make the null stream wait"),
]  # fmt: skip
_GRADE = r"\((documented|assumed|disputed)\)"
_CAUSE = re.compile(rf"(?:either )?(.+? {_GRADE})(?:; |$)")  # one rule, or several with "or"
_RULE = re.compile(rf"(.+?) {_GRADE}(?: or |$)")
_THEN_VISIBLE = ", and the writes are then visible"
_FIRST_WRONG = re.compile(r"the data was first wrong after step (\d+), (.*); each call must .*")
_STRAY = "bytes that no step writes have changed"


def reason(row: Result) -> str:
    if row.verdict != "violation":
        return reworded(row.reason)
    if row.reason.startswith("broken: ") and (causes := _CAUSE.findall(row.reason[8:])):
        return " ".join(_broken(row, _RULE.findall(cause)) for cause, _ in causes)
    if match := _FIRST_WRONG.fullmatch(row.reason):
        return (
            f"The data was first wrong after {match[2]}, in step {match[1]}. "
            "Nothing points to a missing wait."
        )
    if row.reason.startswith(_STRAY):
        return "Bytes changed that no step writes: some call wrote outside its buffer."
    return row.reason


def evidence(row: Result) -> str:
    return with_names(row.evidence.text, row.steps) if row.evidence else ""


def fix(row: Result) -> str:
    """Its calls compile, which those with the stored names of the default streams do not."""
    advice = re.sub(r"\(null of (GPU \d+)\)", r"(0) on \1", row.advice).replace("(null)", "(0)")
    advice = re.sub(r"\b(hip|cuda)(\w+)\(per_thread\b", r"\1\2(\1StreamPerThread", advice)
    return with_names(advice, row.steps)


def shared_fix(rows: Iterable[Row]) -> str:
    """That of the first row, unless the fix of another has failed."""
    results = [row for row in rows if isinstance(row, Result)]
    return fix(next(filter(fix_failed, results), results[0])) if results else ""


@lru_cache(maxsize=4096)
def reworded(text: str) -> str:
    for stored, shown in _REWORDED:
        text = re.sub(stored, shown, text)
    return text


def with_names(text: str, steps: Sequence[str]) -> str:
    """Turns "step 2, memset," and "before step 2" into "hipMemset", or "the 2nd hipMemset"."""

    def named(match: re.Match[str]) -> str:
        number = int(match[1] or match[2])
        found = patterns.step(steps, number)
        return _name(steps, number) if found else match[0]

    mention = r"step (\d{1,6}), \w+,|(?<=before )step (\d{1,6})\b(?! \()"
    return re.sub(mention, named, reworded(text))


def _name(steps: Sequence[str], number: int) -> str:
    """Without its number, since most readers have no numbered steps before them."""
    step = patterns.parse(steps[number - 1])
    alike = [at for at, text in enumerate(steps, 1) if patterns.parse(text).name == step.name]
    if len(alike) == 1:
        return step.definite
    place = alike.index(number) + 1
    ending = "th" if place // 10 % 10 == 1 else {1: "st", 2: "nd", 3: "rd"}.get(place % 10, "th")
    return f"the {place}{ending} {step.definite.removeprefix('the ')}"


def _broken(row: Result, rules: list[tuple[str, str]]) -> str:
    """What happened, and then who promises otherwise. Of several rules, one at least is broken."""
    promises = " ".join(_promise(row, rule, grade) for rule, grade in rules)
    if rules[1:]:
        return f"One of these {len(rules)} rules is broken; the test cannot tell which. {promises}"
    rule = rules[0][0]
    alike = (one for one in row.conflicts if one.rule.startswith(rule.removesuffix(_THEN_VISIBLE)))
    conflict = patterns.telling(alike)
    happened = conflict and _happened(row, conflict, rule)
    return f"{patterns.capital(happened)}. {promises}" if happened else promises


def _promise(row: Result, rule: str, grade: str) -> str:
    if grade != "documented":
        return f"The kit assumes that {rule}; the documentation leaves that open."
    return f"{_authority(row, rule)} says that {rule}."


def _authority(row: Result, rule: str) -> str:
    if re.search("MPI call|a request", rule):
        return "The MPI standard"
    calls = " ".join(row.steps)
    if re.search(r"\bhip[A-Zb]", calls):
        return "HIP's documentation"
    return "CUDA's documentation" if re.search(r"\bcuda[A-Z]", calls) else "The documentation"


def _happened(row: Result, conflict: ConflictResult, rule: str) -> str:
    earlier, later = (patterns.step(row.steps, at) for at in (conflict.first, conflict.second))
    if not earlier or not later:
        return ""
    first, second = earlier.definite, later.definite
    if first == second:
        first, second = _name(row.steps, conflict.first), _name(row.steps, conflict.second)
    if re.search(r"\bsees?\b|visible", rule):
        return f"{second} did not see what {first} had written"
    if rule.endswith("on return"):
        return f"{first} returned before it was done with its buffer"
    between = [patterns.parse(text).name for text in row.steps[conflict.first : conflict.second]]
    for about, call, deed in (
        ("device synchronization", "DeviceSynchronize", "returned"),
        ("event synchronization", "EventSynchronize", "returned"),
        ("stream synchronization|synchronizing", "StreamSynchronize", "returned"),
        ("query", "Query", "reported success"),
        ("^freeing|plain free", "Free", "returned"),
        ("a request", "MPI_(Wait|Test|Win_flush)", "returned"),
    ):
        if re.search(about, rule) and (names := [n for n in between if re.search(call, n)]):
            return f"{names[0]} {deed} before {first} had finished"
    return f"{second} did not wait for {first}"
