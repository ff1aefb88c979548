"""Results for tests, built from the schema. None of them is a measurement."""

from hashlib import sha256
from pathlib import Path

from coherence.results.read import RunFile
from coherence.results.schema import CallResult, Component, End, Result, Run, Stack, Start, Tally
from coherence.results.write import Journal


def header(version="6.2.4", runtime="ROCm", components=None, environment=None, **fields):
    parts = {name: Component(text) for name, text in (components or {}).items()}
    stack = Stack(runtime=runtime, version=version, components=parts, environment=environment or {})
    label = f"{runtime} {version or ''}".strip()
    defaults = {"backend": "hip", "simulated": False, "ranks": 8, "label": label, "stack": stack}
    return Run(**defaults | fields)


def simulated(**fields):
    return header(None, "simulator", backend="sim", simulated=True, **fields)


def hash_of(name):
    """Runs are compared by hash, so each made-up test needs its own."""
    return sha256(name.encode()).hexdigest()[:16]


def result(case, verdict, params=None, **fields):
    params = {axis: str(value) for axis, value in (params or {}).items()}
    axes = ",".join(f"{axis}={value}" for axis, value in params.items())
    name = fields.get("id", f"{case}[{axes}]" if axes else case)
    defaults = {
        "id": name,
        "hash": hash_of(name),
        "ordered": verdict in ("pass", "inconclusive", "violation"),
        "gated": Tally(160, 160 if verdict in ("exposed", "violation") else 0),
        "natural": Tally(1600, 0),
        "family": "memset",
    }
    return Result(case=case, verdict=verdict, params=params, **defaults | fields)


def call(behaviour, promise="disputed", memory="device", offset=0, size=64):
    name = f"call_memset[memory={memory},offset={offset},size={size}]"
    return CallResult(
        id=name,
        hash=hash_of(name),
        call="hipMemset",
        memory=memory,
        offset=offset,
        size=size,
        behaviour=behaviour,
        promise=promise,
        trials=8,
        early={"returns early": 8, "varies": 3}.get(behaviour, 0),
    )


def file(*rows, run=None, finished=True):
    lines = []
    for row in rows:
        lines += [row] if isinstance(row, Start) else [Start(row.id), row]
    if finished:
        lines.append(End())
    return RunFile.of(Path("made-up.jsonl"), run or header(), lines)


def save(path, made):
    journal = Journal.create(path, made.run)
    for line in made.lines[1:]:
        journal.write(line)
    journal.close()
    return path
