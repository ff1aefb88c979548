"""No kind of step lacks its run on any back end, or a case."""

import ast
import re
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from unittest.mock import Mock

import pytest
from launch import ROOT
from runner.running import HERE, run
from tools import missing

from coherence.gpu.native import Native
from coherence.gpu.sim import Sim
from coherence.program import steps
from coherence.program.loading import Selection, call_table, catalogue, from_files

# Those whose names are put together, and so cannot be found in the source.
IPC = {f"Ipc{verb}{what}Handle" for verb in ("Get", "Open") for what in ("Mem", "Event")}
NOT_IN_CUDA = {"ExtMallocWithFlags"}  # for kinds of memory that it does not have


def kinds(base=steps.Step):
    """The classes that nothing of the kit's derives from."""
    below = [each for each in base.__subclasses__() if each.__module__.startswith("coherence.")]
    return {kind for each in below for kind in kinds(each)} or {base}


@cache
def examples():
    """For each kind of step, the shortest variant of CUDA's default suite that has one."""
    longest_first = sorted(
        Selection(api="cuda").apply(catalogue()), key=lambda v: -len(v.listing.steps)
    )
    return {type(step): variant for variant in longest_first for step in variant.listing.steps}


@cache
def functions():
    """Every name that the shared code asks a binding for."""
    asking = re.compile(r"(?<!\w)(call|bind|function|_open)\b|^names =")
    found = set()
    for path in [ROOT / "coherence/gpu/runtime.py", *(ROOT / "coherence/runner").rglob("*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            simple = isinstance(node, ast.Assign | ast.Expr | ast.Return | ast.AnnAssign)
            text = ast.unparse(node) if simple or isinstance(node, ast.Call) else ""
            if asking.search(text) and not text.startswith("'"):
                found |= set(re.findall(r"'((?:[A-Z][a-z]*)+)'", text))
    every = (step.call for v in catalogue() + call_table() for step in v.listing.steps)
    return found - {"Mem", "Event"} | IPC | {c.function for c in every if c.library == "runtime"}


def test_each_kind_of_step_is_in_the_catalogue():
    assert len(kinds()) > 25 and kinds() == set(examples())


def test_each_kind_of_step_runs(tmp_path):
    wanted = {examples()[kind].id for kind in kinds()}
    chosen = [word for name in sorted(wanted) for word in ("-k", name)]
    ran = run(tmp_path / "r.jsonl", *chosen, cases=None, trials=1, ranks=2)
    assert ran.code == 0, ran.said
    assert [name for name in wanted if not ran.rows[name]["natural"]["trials"]] == []


@pytest.mark.parametrize("backend", ["hip", "cuda", "sim"])
def test_each_function_that_is_asked_for_resolves(backend):
    assert {"Malloc", "HostFree", "EventDestroy", "MemcpyPeerAsync", "EventQuery"} < functions()
    if backend == "sim":
        binding = Sim()
    else:
        find_spec(backend) or missing(f"the {backend} bindings")
        binding = getattr(import_module(f"coherence.gpu.{backend}"), backend.title())()
        vars(binding)["_native"] = Native(Mock(), backend, {})  # its library needs a driver
    for name in functions() - (NOT_IN_CUDA if backend == "cuda" else set()):
        assert callable(binding.function(name)), name


def test_each_step_passes_on_each_kind_of_memory_and_stream_and_at_odd_sizes(tmp_path):
    cases = HERE / "every_step.py"
    ran = run(tmp_path / "r.jsonl", cases=cases, trials=1, ranks=2)
    rows, written = ran.rows, [variant.id for variant in from_files([cases])]
    assert ran.code == 0, ran.said
    unproven = {name: rows[name] for name in written if rows[name]["verdict"] != "pass"}
    plain_frees = [name for name in written if re.match(r"free_step.*stream=None", name)]
    assert set(unproven) == {name for name in plain_frees if "pool" not in name}
    for row in unproven.values():  # a wait that guards a free has no safe control
        assert (row["verdict"], row.get("controls", [])) == ("inconclusive", [])
