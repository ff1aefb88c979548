"""Replaces hosts, users, accounts, paths and private values, each with one stand-in."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from coherence.results.collect import Gap
from coherence.results.facets import is_volatile
from coherence.results.known import Known
from coherence.results.read import RunFile
from coherence.results.schema import AnyLine, Fault, Result, Run
from coherence.results.variables import is_digest, stored_value

# Absolute, or from ~ . or .. ; a URL's path, a name such as rocm/6.2.4 and a C comment are none.
_PATH = (
    r"file://\S+|(?:(?<![\w/.~+-])|(?<=-[ILB]))(?:~[\w.-]*|\.{1,2})?"
    r"/(?!/|\*\w+\*/ )[^\s:;,'\"()\[\]<>]+"
)
_PRIVATE_VARIABLE = re.compile(r"(^|_)(HOST(NAME)?|ADDR|NODELIST|USER(NAME)?|ACCOUNT|PROJECT)$")
# The kit's own vocabulary, which a user who happens to be called "pass" must not alter.
_FIXED = {
    *("type", "verdict", "behaviour", "promise", "grade", "hash", "peers", "backend", "api"),
    *("suite", "excluded", "causes", "edits", "stream_kind"),
}


class Anonymizer:
    def __init__(self, files: Sequence[RunFile]) -> None:
        self._stand_ins: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._texts: dict[str, str] = {}
        secrets = {(kind, name) for file in files for kind, name in _secrets(file) if name}
        self._kinds = {name.lower(): kind for kind, name in sorted(secrets)}
        shapes = {_shape(name, kind) for name, kind in self._kinds.items()}
        names = "|".join(sorted(shapes, key=lambda shape: (-len(shape), shape))) or "(?!)"
        self._swept = {
            (name, stored_value(name, value)): value
            for file in files
            for name, value in file.run.stack.environment.items()
            if name in file.run.stack.swept
        }
        self._pattern = re.compile(rf"(?P<path>{_PATH})|(?<![a-z0-9])(?:{names})(?![a-z0-9])", re.I)

    def file(self, file: RunFile) -> RunFile:
        run = msgspec.structs.replace(file.run, user="", account="", job="")
        variables = run.stack.environment.items()
        kept = {name: self._value(name, text) for name, text in variables if not is_volatile(name)}
        parts = {
            name: msgspec.structs.replace(part, path="")
            for name, part in run.stack.components.items()
        }
        run.stack = msgspec.structs.replace(run.stack, environment=kept, components=parts)
        lines = self._walk(msgspec.to_builtins([run, *file.lines[1:]]))
        path = Path(self._stand_in("run", str(file.path)) + ".jsonl")
        rest = msgspec.convert(lines[1:], list[AnyLine])
        run = msgspec.convert(lines[0], Run)
        if file.run.job:  # the steps of one job must still be judged together
            run.job = self._stand_in("job", file.run.job)
        return RunFile.of(path, run, rest)

    def gap(self, gap: Gap) -> Gap:
        return replace(gap, name=self._text(gap.name), why=self._text(gap.why))

    def known(self, known: Known) -> Known:
        """Ids and versions change as they do in the results, and so still match."""
        return Known(
            replace(
                entry,
                id=self._text(entry.id),
                reason=self._text(entry.reason),
                ticket=self._text(entry.ticket),
                versions=tuple(map(self._text, entry.versions)),
                facts=tuple(
                    (key, names if key in ("calls", "streams") else tuple(map(self._text, names)))
                    for key, names in entry.facts
                ),
            )
            for entry in known.entries
        )

    def _value(self, name: str, value: str) -> str:
        """An older file holds every value in full. A digest would let a name be guessed."""
        stored = stored_value(name, value)
        if (name, stored) in self._swept:
            return self._swept[name, stored]
        return self._stand_in("value", stored) if is_digest(stored) else stored

    def _walk(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, dict):
            return {key: item if key in _FIXED else self._walk(item) for key, item in value.items()}
        return [self._walk(item) for item in value] if isinstance(value, list) else value

    def _text(self, text: str) -> str:
        if text not in self._texts:
            self._texts[text] = self._pattern.sub(self._match, text)
        return self._texts[text]

    def _match(self, match: re.Match[str]) -> str:
        if match["path"]:
            return self._stand_in("path", match[0])
        name = match[0].lower()
        return self._stand_in(self._kinds.get(name, "host"), name)

    def _stand_in(self, kind: str, name: str) -> str:
        key = f"{kind} {name}"
        if key not in self._stand_ins:
            self._counts[kind] += 1
            self._stand_ins[key] = f"{kind}{self._counts[kind]}"
        return self._stand_ins[key]


def _shape(name: str, kind: str) -> str:
    """Lists of hosts are capped, so a message may name nid0042 where they name only nid0001."""
    if kind == "host" and name[0].isalpha():
        return re.sub(r"\d", r"\\d", re.escape(name))
    return re.escape(name)


def _secrets(file: RunFile) -> Iterator[tuple[str, str]]:
    run = file.run
    if run.user != "root":  # it names nobody, and reductions have one too
        yield "user", run.user
    yield "account", run.account
    if len(run.job) > 4:  # a shorter one could be a size or a count
        yield "job", run.job
    for name, value in run.stack.environment.items():
        if _PRIVATE_VARIABLE.search(name) and not value.isdecimal() and value != "root":
            yield "name", value
    hosts = {at.host for at in run.placements}
    hosts.update(line.host for line in file.lines if isinstance(line, Fault))
    for row in file.rows:
        hosts.update(host for share in row.shares.values() for host in share.hosts)
        if isinstance(row, Result):
            hosts.update(row.hosts, [row.evidence.host] if row.evidence else [])
    for host in hosts:
        yield "host", host
        if host[:1].isalpha():
            yield "host", host.partition(".")[0]
