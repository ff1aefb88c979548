"""Where a run's results go, and how its progress looks on a terminal and in a log."""

import json
import os
import pty
import re
import subprocess
import sys
import termios
from contextlib import suppress

import launch
import pytest
from runner.running import CASES, MPIEXEC, RUN, run

JOB = *RUN, "--cases", CASES, "-k", "memset_send", "--trials", "1"
ENV = os.environ | launch.ENV | {"TERM": "xterm"}


def on_a_terminal(*words, cwd=None, env=ENV):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 117))
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(words, cwd=cwd, env=env, **streams) as job:
        os.close(theirs)
        said = b""
        with suppress(OSError):  # how a pty ends
            while more := os.read(ours, 1 << 16):
                said += more
    os.close(ours)
    assert job.returncode == 0, said
    return said.decode()


def in_a_log(*words, cwd=None, env=ENV):
    return subprocess.check_output(words, cwd=cwd, env=env, stdin=subprocess.DEVNULL, text=True)


def test_a_log_gets_plain_lines_and_the_results_get_a_name(tmp_path):
    said = in_a_log(MPIEXEC, "-n", "2", *JOB, cwd=tmp_path)
    assert "\x1b" not in said
    assert re.findall(r"^\[.*", said, re.M) == [
        "[1/2] memset_send: exposed",
        "[2/2] memset_send~fix: pass",
    ]
    page, results = sorted(path.relative_to(tmp_path) for path in tmp_path.glob("*/*"))
    assert re.fullmatch(r"reports/sim-simulated-\d{8}T\d{6}\.jsonl", str(results))
    assert page == results.with_suffix(".html") and "memset_send" in (tmp_path / page).read_text()
    assert said.endswith(f"Results: {results}\nPage: {page}\n")


@pytest.mark.parametrize(
    ("launcher", "env"),
    [((), {}), ((MPIEXEC, "-n", "2"), {"FORCE_COLOR": "1"})],
    ids=["alone", "asked for under mpiexec"],
)
def test_a_terminal_gets_the_bar(tmp_path, launcher, env):
    said = on_a_terminal(*launcher, *JOB, cwd=tmp_path, env=ENV | env)
    assert "\x1b[2K" in said and "0/2" in said and "[1/2]" not in said


def test_no_color_keeps_the_bar(tmp_path):
    said = on_a_terminal(*JOB, cwd=tmp_path, env=ENV | {"NO_COLOR": "1"})
    assert "0/2" in said and not re.search(r"\x1b\[(\d+;)*[39]\dm", said)


def test_a_dumb_terminal_gets_plain_lines(tmp_path):
    said = on_a_terminal(*JOB, cwd=tmp_path, env=ENV | {"TERM": "dumb"})
    assert "\x1b" not in said and "[1/2]" in said


def test_a_label_stays_text_and_folders_are_made(tmp_path):
    label = "[red]7.0[/blue] :smile:"
    ran = run(tmp_path / "new/folder/r.jsonl", "-k", "memset_send", "--label", label)
    assert ran.said.startswith(f"{label} (simulated), 1 rank")
    assert ran.lines("run")[0]["label"] == label


@pytest.mark.parametrize(
    "words",
    [
        ["list", "--quirks"],
        ["jobs", "--site", "slurm"],
        ["report", launch.ROOT / "reports/ucx"],
        ["diff", *sorted(launch.ROOT.glob("reports/ucx/*.jsonl"))[:2]],
    ],
    ids=lambda words: words[0],
)
def test_a_full_disk_under_standard_output_is_no_violation(words):
    with open("/dev/full", "w") as full:
        command = sys.executable, "-m", "coherence", *words
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert "No space left on device" in done.stderr and done.stderr.count("\n") == 1


def test_what_a_case_file_prints_stays_out_of_the_output(tmp_path):
    cases = tmp_path / "chatty.py"
    cases.write_text(
        "from coherence import case\nprint('loading')\n"
        "@case()\ndef a(p): print('building'); p.memset(p.alloc('device', 64))\n"
    )
    done = launch.coherence("list", "--json", "--cases", cases)
    assert [row["id"] for row in json.loads(done.stdout)] == ["a"]
    assert done.stderr.split() == ["loading", "building"]


def test_list_and_explain_lead_to_the_call_table():
    assert "--family calls" in launch.coherence("list", "--suite", "smoke").stdout
    assert "Family calls" in launch.coherence("list", "-k", "call_memset").stdout
    assert "is of the call table" in launch.coherence("explain", "call_memset").stdout
