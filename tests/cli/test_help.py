"""Each command's --help has examples that its own parser takes, and explains every flag."""

import re
import shlex
import subprocess
import sys
from itertools import takewhile

import pytest

from coherence.cli import COMMANDS, main, parser_for
from coherence.program.loading import catalogue
from coherence.runner.rank.capabilities import REQUIREMENTS

each_command = pytest.mark.parametrize("command", ["", *COMMANDS])


def help_of(command, capsys):
    with pytest.raises(SystemExit) as stop:
        main([*command.split(), "--help"])
    assert stop.value.code == 0
    return capsys.readouterr().out


def examples(text):
    """The words after `coherence`, up to a redirection."""
    lines = text.partition("\nExamples:\n")[2].replace("\\\n", "").splitlines()
    for line in lines:
        line = line.replace("python -m coherence.run", "coherence run")
        if words := shlex.split(line, comments=True):
            yield list(takewhile(lambda word: word != ">", words[words.index("coherence") + 1 :]))


@each_command
def test_the_examples_parse_and_name_what_exists(command, capsys):
    found = list(examples(help_of(command, capsys)))
    assert found
    tests = catalogue()
    for words in found:
        assert words[0] == command or not command
        args = vars(parser_for(words[0]).parse_args(words))
        assert set(args.get("family", ())) <= {test.family for test in tests}
        assert not args.get("id") or args["id"].partition("~")[0] in {test.id for test in tests}


@pytest.mark.parametrize("command", ["list", "explain", "export", "jobs"])
def test_the_examples_that_need_no_file_and_no_gpu_work(command, capsys):
    found = examples(help_of(command, capsys))
    alone = [words for words in found if not {"--cases", "--results"} & set(words)]
    assert alone and [main(words) for words in alone] == [0] * len(alone)


@each_command
def test_the_help_fits_a_terminal_and_keeps_to_the_manuals_terms(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = help_of(command, capsys).partition("\n\n")[2]
    assert max(map(len, text.splitlines())) <= 80
    assert not re.findall(r"(?<!-)\b(?:variant|row|twin|cross-check|gate|natural)[sd]?\b", text)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_has_help(command):
    parser = parser_for(command)._subparsers._group_actions[0].choices[command]
    assert [action.dest for action in parser._actions if not action.help] == []


def test_the_help_of_require_names_every_capability(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    text = help_of("run", capsys)
    assert all(f"{name} (" in text for name in REQUIREMENTS)


def test_python_m_coherence_run_has_the_same_examples(capsys):
    text = subprocess.check_output([sys.executable, "-m", "coherence.run", "--help"], text=True)
    assert list(examples(text)) == list(examples(help_of("run", capsys)))
