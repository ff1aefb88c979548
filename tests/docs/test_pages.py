"""What the README and the pages under docs/ name must exist: files, cases, tests and flags."""

import argparse
import re
import shlex
from functools import cache
from importlib import import_module
from itertools import pairwise, takewhile

import pytest
from launch import ROOT

from coherence.cli import COMMANDS
from coherence.gpu.sim.quirks import FAULTY, LEGAL
from coherence.program.loading import from_files
from coherence.runner.job.choice import built_in

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md", ROOT / "reports/README.md"]
SHIPPED = built_in()
VARIANTS = SHIPPED + from_files(sorted((ROOT / "docs/examples").glob("*.py")))
CASES = {variant.case for variant in VARIANTS}
FAMILIES = sorted({variant.family for variant in SHIPPED})
FENCED = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
FLAG = re.compile(r"(?<![\w-])--?[a-zA-Z][\w-]*")
# Named alone in a page, and used nowhere in the source.
OF_OTHER_TOOLS = {"--dist", "--mca"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return FENCED.sub("", page.read_text())


def spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def commands(page):
    """Each use of `coherence COMMAND`, as the command and the words after it."""
    blocks = "\n".join(FENCED.findall(page.read_text())).replace("\\\n", " ")
    for line in blocks.splitlines() + spans(page):
        for use in re.finditer(rf"\bcoherence[ .]({'|'.join(COMMANDS)})(?= |$)", line):
            words = shlex.split(line[use.end() :], comments=True)
            words = list(takewhile(lambda word: word not in ("|", "||", "&&", ";", ">"), words))
            cut = words.index("--") if "--" in words else len(words)
            yield use[1], words[:cut]
            if use[1] == "jobs":
                yield "run", words[cut + 1 :]  # it passes these on


@cache
def flags(command):
    parser = argparse.ArgumentParser()
    import_module(f"coherence.cli.{command}").configure(parser)
    return set(parser._option_string_actions)


def source_files():
    files = [ROOT / "Makefile", ROOT / "pyproject.toml"]
    for folder in ("coherence", "pytest_coherence", "mpi_cases", "jobs", "benchmarks", ".ci"):
        files += [path for path in (ROOT / folder).rglob("*") if path.suffix != ".pyc"]
    return [path for path in files if path.is_file()]


@cache
def source_words():
    """Tells the names of fields and of other tools' flags from cases and flags that are gone."""
    text = "\n".join(path.read_text() for path in source_files())
    return {*re.findall(r"\w+", text), *FLAG.findall(text)}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or target.suffix != ".md" or anchor in anchors(target), link


@each_page
def test_variant_ids_exist(page):
    text, ids = page.read_text(), {variant.id for variant in VARIANTS}
    own = re.findall(r"^def (\w+)\(", text, re.MULTILINE)
    for name, case in re.findall(r"\b((\w+)\[\w+=[\w=,]+\])", text):
        assert name in ids or case in set(own) - CASES, name


@each_page
def test_case_names_exist(page):
    names = {span for span in spans(page) if re.fullmatch(r"[a-z]+(_[a-z]+)+", span)}
    assert not names - CASES - source_words()


@each_page
def test_flags_exist(page):
    for command, words in commands(page):
        used = {flag[0] for word in words if (flag := FLAG.match(word))}
        assert not used - flags(command), f"coherence {command} {shlex.join(words)}"
    alone = {flag[0] for span in spans(page) if (flag := FLAG.match(span)) and span[1] == "-"}
    unknown = alone.difference(*map(flags, COMMANDS), source_words(), OF_OTHER_TOOLS)
    gone = re.findall(r"`(--[\w-]+)` is gone", page.read_text())  # the changelog's breaks
    assert unknown == set(gone)


@each_page
def test_commands_select_what_exists(page):
    exists = {
        "-k": lambda pattern: any(pattern in variant.id for variant in VARIANTS),
        "--family": FAMILIES.__contains__,
        "--quirk": (LEGAL | FAULTY).__contains__,
    }
    for command, words in commands(page):
        if "--cases" in words:
            continue
        for flag, value in pairwise(words):
            assert flag not in exists or value.isupper() or exists[flag](value), value
        if command in ("explain", "export") and words and words[0][0].islower():
            assert re.split(r"[\[~]", words[0])[0] in CASES


def test_the_paths_for_developers_exist():
    for span in spans(ROOT / "docs/developing.md"):
        if re.fullmatch(r"(\w+/)+(\w+(\.\w+)*)?", span):
            found = [*ROOT.glob(span), *(ROOT / "coherence").rglob(span)]
            assert found or "NAME" in span, span


def test_each_family_has_a_section_among_the_hazards():
    text = (ROOT / "docs/hazards.md").read_text()
    assert sorted(re.findall(r"^## .* \(`(.*)`\)$", text, re.MULTILINE)) == FAMILIES


def test_the_source_names_only_pages_that_exist():
    for path in source_files():
        for name in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text()):
            assert (ROOT / name).exists(), path


def test_the_manual_stays_within_its_length():
    """Counted as `wc -w` does. To add something, cut something."""
    words = {page.name: len(page.read_text().split()) for page in MANUAL}
    assert sum(words.values()) <= 16_500, words


def test_the_readme_links_to_every_page():
    readme, *others = MANUAL
    assert [page for page in others if f"](docs/{page.name})" not in readme.read_text()] == []
