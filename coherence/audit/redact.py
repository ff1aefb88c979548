"""Removes private values from the application's command, since users share pages and traces."""

import os
import re
from collections.abc import Sequence

from coherence.results.variables import SECRET, stored_value

HIDDEN = "(hidden)"
# Matches the name before a value, also inside a word: `--export=ALL,A=1` or `sh -c "A=1 app"`.
_NAME = re.compile(
    r"""(?<![\w.-])(?:
        (?:-[a-zA-Z](?=[A-Z_]))?(?P<variable>\w+)=
      | (?:--?g?env|setenv)\s+(?P<separate>\w+)\s+
      | (?P<option>[\w.-]+(?=["']?[=:])|-[\w.-]+(?=["']?\s))["']?[=:]?\s*
    )""",
    re.VERBOSE,
)
_VALUE_END = re.compile(r",\w+=|\s")
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s]*@")


def stored_command(typed: Sequence[str]) -> list[str]:
    return redacted([os.fsencode(word).decode(errors="replace") for word in typed])


def redacted(command: Sequence[str]) -> list[str]:
    return [_word(word, command[max(at - 2, 0) : at]) for at, word in enumerate(command)]


def _word(word: str, before: Sequence[str]) -> str:
    """Hides the word from its first private value on, since only a shell knows where that ends."""
    line = " ".join([*before, word])
    start = len(line) - len(word)
    script = bool(before and re.fullmatch(r"-\w*c", before[-1]))
    for name in _NAME.finditer(line):
        if name.end() >= start and _is_private(name, whole=name.start() == start and not script):
            word = line[start : name.end()] + HIDDEN
            break
    return _LOGIN_IN_URL.sub(f"{HIDDEN}@", word)


def _is_private(name: re.Match[str], whole: bool) -> bool:
    """Variables follow the same rule as in results files. An option is judged by its name alone."""
    if option := name["option"]:
        return stored_value(option.replace("-", "_"), "") == SECRET
    rest = name.string[name.end() :]
    value = rest if whole else _VALUE_END.split(rest)[0]
    return stored_value(name["variable"] or name["separate"], value) != value
