"""docs/cases.md shows the files in docs/examples/, their verdicts, and the whole of `Program`."""

import inspect
import re

from launch import ROOT, coherence, results

from coherence import Program, case
from coherence.program.handles import CACHES, RELEASES, STREAMS
from coherence.program.memory import MEMORY
from coherence.program.steps.kernels import ATOMICS

PAGE = (ROOT / "docs/cases.md").read_text()
EXAMPLES = sorted((ROOT / "docs/examples").glob("*.py"))


def test_the_page_shows_each_example_as_it_is():
    shown = re.findall(r"(?:\((examples/\S+)\):\n\n)?```python\n(.*?)```", PAGE, re.DOTALL)
    assert sorted(shown) == [(f"examples/{path.name}", path.read_text()) for path in EXAMPLES]


def test_the_examples_give_the_verdicts_that_the_page_states(tmp_path):
    stated = dict(re.findall(r"^\| `(\w+\[.*\]\S*)` \| `(\w+)` \|$", PAGE, re.MULTILINE))
    out = tmp_path / "examples.jsonl"
    files = [word for path in EXAMPLES for word in ("--cases", path)]
    done = coherence("run", "--backend", "sim", *files, "--out", out, ranks=2)
    assert done.returncode == 0, done.stderr
    found = {name: line["verdict"] for name, line in results(out).items()}
    assert {name: found[name] for name in found if name in stated or "~" not in name} == stated


def call(name, method):
    _, *parameters = inspect.signature(method).parameters.values()
    words = (str(each.replace(annotation=each.empty)) for each in parameters)
    return f"p.{name}({', '.join(words)})"


def test_the_page_gives_every_method_with_its_parameters():
    methods = {call(*item) for item in inspect.getmembers(Program) if not item[0].startswith("_")}
    assert set(re.findall(r"`(p\.\w+\(.*?\))`", PAGE)) == methods


def test_the_page_gives_every_decorator():
    decorators = {name for name in dir(case) if not name.startswith("_")}
    assert set(re.findall(r"`@case\.(\w+)\(", PAGE)) == decorators


def test_the_page_gives_every_kind():
    words = set(re.findall(r'`"?(\w+)"?`', PAGE))
    assert not {*MEMORY, *STREAMS, *RELEASES, *CACHES, *ATOMICS} - words
