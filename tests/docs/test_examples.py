"""docs/write-a-test.md shows the files in docs/examples/, their verdicts, and all of `Program`."""

import inspect
import re

from launch import ROOT, coherence, results

from coherence import Program, case
from coherence.program.handles import CACHES, RELEASES, STREAMS
from coherence.program.memory import MEMORY
from coherence.program.steps.kernels import ATOMICS

PAGE = (ROOT / "docs/write-a-test.md").read_text()
EXAMPLES = sorted((ROOT / "docs/examples").glob("*.py"))
METHODS = {name: it for name, it in inspect.getmembers(Program) if not name.startswith("_")}
# Of the examples that the page only links to.
VERDICTS = {
    "clear_then_receive[memory=pinned,size=64]": "exposed",
    "clear_then_receive[memory=device,size=64]": "exposed",
    "receive_and_unpack[wait=none]": "exposed",
    "receive_and_unpack[wait=stream]": "pass",
    "two_neighbours[wait=none]": "exposed",
    "two_neighbours[wait=stream]": "pass",
    "early_results[flag=False]": "exposed",
    "early_results[flag=True]": "pass",
    "two_products[descriptors=1]": "exposed",
    "two_products[descriptors=2]": "pass",
}


def test_the_page_links_to_each_example_and_shows_some_as_they_are():
    assert all(f"](examples/{path.name})" in PAGE for path in EXAMPLES)
    shown = re.findall(r"\((examples/\S+)\):\n\n```python\n(.*?)```", PAGE, re.DOTALL)
    assert shown
    for name, text in shown:
        assert text == (ROOT / "docs" / name).read_text()


def test_the_examples_give_the_verdicts_that_the_page_states(tmp_path):
    stated = dict(re.findall(r"^\| `(\w+\[.*\]\S*)` \| `(\w+)` \|$", PAGE, re.MULTILINE))
    out = tmp_path / "examples.jsonl"
    files = [word for path in EXAMPLES for word in ("--cases", path)]
    done = coherence("run", "--backend", "sim", *files, "--out", out, ranks=2)
    assert done.returncode == 0, done.stderr
    found = {name: line["verdict"] for name, line in results(out).items()}
    assert {name: found[name] for name in found if "~" not in name} == stated | VERDICTS
    assert {found[name] for name in found if name.endswith("~fix")} == {"pass"}


def test_the_page_names_every_method():
    assert set(re.findall(r"`p\.(\w+)`", PAGE)) == set(METHODS)


def test_pydoc_explains_every_method():
    """The page sends its reader there."""
    assert [name for name, method in METHODS.items() if not method.__doc__] == []


def test_the_page_gives_every_decorator():
    decorators = {name for name in dir(case) if not name.startswith("_")}
    assert set(re.findall(r"`@case\.(\w+)\(", PAGE)) == decorators


def test_the_page_gives_every_kind():
    words = set(re.findall(r'`"?(\w+)"?`', PAGE))
    assert not {*MEMORY, *STREAMS, *RELEASES, *CACHES, *ATOMICS} - words
