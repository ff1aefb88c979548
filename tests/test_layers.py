"""Who may import whom, and that importing starts nothing."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest
from launch import ROOT, python

import coherence

MAY_IMPORT = {
    "errors": set(),
    "facts": set(),
    "search": {"errors"},
    "program": set(),
    "oracle": {"program", "facts"},
    "fuzz": {"program", "oracle"},
    "export": {"program", "oracle", "results", "errors", "wording"},
    "explanation": {"program", "oracle", "wording"},
    # Neither programs nor the oracle: the simulator must not borrow the answers.
    "gpu": {"errors"},
    "results": {"errors", "facts"},
    "wording": {"facts", "results"},
    "report": {"results", "wording", "search", "errors"},
    "runner": {
        "program",
        "oracle",
        "fuzz",
        "gpu",
        "results",
        "site",
        "errors",
        "mpi4py",
        "facts",
        "wording",
    },
    "site": {"gpu", "results", "errors", "mpi4py"},
    "jobscript": {"site", "errors"},
    "audit": {"program", "oracle", "report", "results", "site", "errors", "facts", "wording"},
    "cli": {
        *("audit", "program", "oracle", "export", "gpu", "results", "report"),
        *("runner", "site", "jobscript", "explanation", "search", "errors"),
    },
    "testing": {
        *("program", "oracle", "explanation", "gpu", "results"),
        *("runner", "site", "errors", "wording"),
    },
    "run": {"cli"},
    "__main__": {"cli"},
    "__init__": {"program"},
}
RUNNER = ["job", "measure", "execute", "rank"]  # each may import those after it
PACKAGE = ROOT / "coherence"
SOURCES = sorted(PACKAGE.rglob("*.py"))
IMPORT_ALL = """
import importlib, sys

for name in sys.argv[1:]:
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        assert error.name in ("hip", "cuda")
print(*sys.modules)
"""


def module(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imports(path):
    """Those inside functions and under TYPE_CHECKING too."""
    package = ".".join(path.parent.relative_to(ROOT).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        match node:
            case ast.Import(names):
                yield from (each.name for each in names)
            case ast.ImportFrom(source, names, level):
                source = resolve_name("." * level + (source or ""), package)
                yield from (f"{source}.{each.name}" for each in names)
            case ast.Call(ast.Name("import_module"), [ast.Constant(name)]):
                yield name


def layer(name):
    top, _, rest = name.partition(".")
    return rest.partition(".")[0] if top == "coherence" else top


def loaded_by(*names):
    done = python("-c", IMPORT_ALL, *names)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split())


@pytest.mark.parametrize("name", sorted({p.relative_to(PACKAGE).parts[0] for p in SOURCES}))
def test_each_layer_imports_what_it_may_and_no_more(name):
    own = name.removesuffix(".py")
    others = {*MAY_IMPORT, "mpi4py"} - {own}
    files = [path for path in SOURCES if path.is_relative_to(PACKAGE / name)]
    used = [(module(p), each) for p in files for each in imports(p) if layer(each) in others]
    assert [(user, each) for user, each in used if layer(each) not in MAY_IMPORT[own]] == []
    assert MAY_IMPORT[own] - {layer(each) for _, each in used} == set(), "allowed, but unused"


def test_the_allowed_imports_have_no_cycle():
    TopologicalSorter(MAY_IMPORT).prepare()  # raises CycleError, which names the cycle


def test_the_modules_import_each_other_in_no_cycle():
    modules = {module(path) for path in SOURCES}

    def home(name):
        return name if name in modules else name.rpartition(".")[0]

    graph = {module(path): {home(each) for each in imports(path)} for path in SOURCES}
    TopologicalSorter(graph).prepare()


def test_imports_inside_the_runner_point_one_way():
    def depth(name):
        return RUNNER.index(name.split(".")[2])

    upward = [
        (module(path), each)
        for path in (PACKAGE / "runner").rglob("*.py")
        for each in imports(path)
        if layer(each) == "runner" and depth(each) < depth(module(path))
    ]
    assert upward == []


def test_the_simulator_loads_neither_the_oracle_nor_the_site():
    assert not loaded_by("coherence.gpu.sim") & {"coherence.oracle", "coherence.site"}


def test_the_catalogue_uses_public_names_alone():
    used = {each for path in (ROOT / "mpi_cases").glob("*.py") for each in imports(path)}
    ours = {each.removeprefix("coherence.") for each in used if each.startswith("coherence")}
    assert set() < ours <= set(coherence.__all__)


def test_importing_any_module_leaves_mpi_alone():
    every = [*SOURCES, *(ROOT / "mpi_cases").glob("*.py")]
    loaded = loaded_by(*(module(path) for path in every if path.stem != "__main__"))
    assert "coherence.runner.rank.ranks" in loaded and "mpi4py" not in loaded


def test_reports_load_no_gpu_code():
    loaded = loaded_by("coherence.cli.report", "coherence.cli.diff")
    assert not loaded & {"coherence.gpu", "coherence.runner", "hip", "cuda"}
