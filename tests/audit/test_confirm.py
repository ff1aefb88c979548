"""--confirm from end to end, on two ranks of programs/shapes.cpp."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from coherence.audit.confirm import search, session
from coherence.cli import main
from coherence.errors import INTERRUPTED

SHAPES = Path(__file__).with_name("programs") / "shapes.cpp"
SAMPLES = Path(__file__).with_name("samples")
CONFIRM = "--confirm", "audit"


@dataclass
class Ran:
    code: int
    output: str

    def __post_init__(self):
        path = Path("audit/findings.json")
        self.findings = json.loads(path.read_bytes())["findings"] if path.exists() else []
        self.runs = len(re.findall(r"^Run \d+ of at most", self.output, re.M))
        self.verdicts = sorted(
            (it["certainty"], it["experiment"]["outcome"] if it.get("experiment") else "untested")
            for it in self.findings
        )


class User:
    """Works in an empty folder. The command runs in this process, which saves its start."""

    def __init__(self, stand_in, capfd):
        self.stand_in, self.capfd = stand_in, capfd

    def shape(self, *words, api="hip", mpi=None):
        program = self.stand_in.compile(SHAPES, api=api, mpi=mpi)
        return [*(mpi or self.stand_in.mpi).launcher(), str(program), *words]

    def shape_or(self, name, condition, instead):
        """Each rank is a shell that does something else once the condition holds."""
        *launcher, program = self.shape()
        script = f"if {condition}; then {instead}; fi; exec {shlex.quote(program)} {name}"
        return [*launcher, "sh", "-c", script]

    def run(self, *options, command=()):
        code = main(["audit", *options, *(("--", *command) if command else ())])
        return Ran(code, "".join(self.capfd.readouterr()))

    def audit(self, command):
        """It must leave something open. That is no `assert`, which `fault` would excuse."""
        ran = self.run(command=command)
        if ran.code != 5 or set(ran.verdicts) != {("possible", "untested")}:
            pytest.fail(f"exit {ran.code} from the first audit:\n{ran.output}")
        return ran

    def confirm(self, command, *options):
        return self.run(*CONFIRM, *options, command=command)

    def settle(self, command):
        self.audit(command)
        return self.confirm(command)


@pytest.fixture
def user(stand_in, recorder_env, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    load(monkeypatch, recorder_env | stand_in.mpi.env)
    return User(stand_in, capfd)


def load(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def marked_lines(function):
    text = SHAPES.read_text()
    start = text.index(f"\nvoid {function}(")
    return [text.count("\n", 0, text.index(f"// {it}\n", start)) + 1 for it in ("earlier", "later")]


def lines(finding):
    return [finding[side]["line"] for side in ("earlier", "later")]


def check_proven(ran, function, outcome="differs"):
    assert (ran.code, ran.verdicts) == (1, [("race", outcome)]), ran.output
    (finding,) = ran.findings
    assert (lines(finding), finding["earlier"]["file"]) == (marked_lines(function), str(SHAPES))
    evidence = finding["experiment"]["evidence"]
    assert evidence and evidence in ran.output
    return evidence


def check_cleared(ran):
    assert (ran.code, ran.verdicts) == (0, [("cleared", "same")]), ran.output
    assert ran.findings[0]["experiment"]["reversals"] > 0
    assert "Nothing is open" in ran.output


# Races

IN_MEMORY = r".*rank [01]\b.* \w+ at shapes\.cpp:\d+.* \w+Malloc at"
IN_MESSAGE = r".*rank [01]\b.*call {} of MPI_Sendrecv at shapes\.cpp:\d+ read.*"
READERS = (
    "blocking_receive",
    "receive_posted_under_kernel",
    "kernel_before_wait",
    "receive_posted_early",
    "persistent_receive",
    "strided_receive",
    "pool_block",
    "two_fields",
)
HARD = (
    "scratch_row",  # work behind the gate wipes out the difference
    "transform_and_back",  # one gate would hold the inverse too
    "one_rank_reads",  # in the steps of one turn alone
)


@pytest.mark.parametrize(
    ("name", "api"),
    [*((name, "hip") for name in READERS), ("kernel_before_wait", "cuda")],
)
def test_a_kernel_that_reads_what_another_call_writes_is_proven(user, name, api):
    assert re.match(IN_MEMORY, check_proven(user.settle(user.shape(name, api=api)), name))


@pytest.mark.parametrize(("name", "step"), [("late_writer", r"14\d"), ("rare_writer", "22")])
def test_a_write_that_no_sample_saw_is_proven(user, name, step):
    evidence = check_proven(user.settle(user.shape(name)), "send_what_is_written")
    assert re.fullmatch(IN_MESSAGE.format(step), evidence)


@pytest.mark.parametrize("api", ["hip", "cuda"])
def test_a_read_through_constant_memory_is_proven(user, api):
    ran = user.settle(user.shape("constant_memory", api=api))
    assert (ran.code, ran.verdicts) == (1, [("race", "differs")]), ran.output
    (finding,) = ran.findings
    earlier, later = marked_lines("constant_memory")
    assert finding["earlier"]["line"] == earlier
    assert later in [it["line"] for it in (finding["later"], *finding["other_later"])]


def test_a_read_through_constant_memory_is_blamed_on_the_receive(user):
    check_proven(user.settle(user.shape("constant_memory")), "constant_memory")


def test_an_application_that_fails_in_the_other_order_proves_the_race(user, monkeypatch):
    user.audit(command := user.shape("failing_check"))
    monkeypatch.setenv("SHAPES_CHECK", "1")  # the first audit could fail by chance
    assert "in the other order" in check_proven(user.confirm(command), "failing_check", "fails")
    assert "Assertion" in Path("audit/confirm/run-2.log").read_text()


@pytest.mark.parametrize("name", HARD)
def test_a_race_that_hides_from_one_reversal_is_proven(user, name):
    ran = user.settle(user.shape(name))
    assert ran.code == 1, ran.output


def test_the_fixed_forms_need_one_run(user):
    names = *READERS, *HARD, "constant_memory", "late_writer", "rare_writer", "failing_check"
    script = " && ".join(shlex.join(user.shape(name, "fixed")) for name in names)
    ran = user.run(command=["sh", "-c", script])
    assert (ran.code, ran.findings) == (0, []), ran.output
    assert json.loads(Path("audit/findings.json").read_bytes())["exit_code"] == 0
    assert len(list(Path("audit/traces").glob("*.trace"))) == 2 * len(names)


# Correct programs


@pytest.mark.parametrize(
    ("name", "api"),
    [
        ("overlap_wait_any", "hip"),
        ("overlap_polling", "hip"),
        ("overlap_polling", "cuda"),
        ("shared_input", "hip"),
    ],
)
def test_correct_overlap_is_cleared(user, name, api):
    check_cleared(user.settle(user.shape(name, api=api)))


@pytest.mark.parametrize(
    "name",
    ["short_message", "atomic_deposit", "overlap_persistent"],
)
def test_a_correct_program_has_no_race(user, name):
    ran = user.settle(user.shape(name))
    assert ran.code in (0, 5), ran.output


def test_correct_overlap_is_not_blamed_for_an_open_pair_in_its_stream(user):
    ran = user.settle(user.shape("overlap_beside_cpu_store"))
    (overlap,) = (it for it in ran.findings if it["later"]["call"] == "MPI_Sendrecv")
    assert overlap["certainty"] != "race", ran.output


def test_one_confirm_proves_the_race_and_clears_the_overlap(user):
    ran = user.settle(user.shape("race_and_overlap"))
    assert (ran.code, ran.verdicts) == (1, [("cleared", "same"), ("race", "differs")]), ran.output
    assert lines(ran.findings[0]) == marked_lines("blocking_receive")


def test_open_mpi(user, open_mpi, monkeypatch):
    load(monkeypatch, open_mpi.env)
    check_proven(user.settle(user.shape("persistent_receive", mpi=open_mpi)), "persistent_receive")
    check_cleared(user.settle(user.shape("overlap_wait_any", mpi=open_mpi)))


def test_each_run_of_a_correct_program_gives_its_own_results(user, stand_in):
    command = [*stand_in.mpi.launcher(), str(stand_in.compile(SHAPES.with_name("staged.cpp")))]
    plain = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    assert len(plain.splitlines()) > 60
    check_cleared(ran := user.settle(command))
    logs = [path.read_text() for path in Path("audit/confirm").glob("run-*.log")]
    assert [re.findall("checksum .*", log) for log in logs] == [plain.splitlines()] * ran.runs


# What stays open


@pytest.mark.parametrize(
    ("name", "outcome", "is_run"),
    [
        ("constant_data", "constant", True),
        ("clock_noise", "noise", True),
        ("random_seed", "noise", True),
        ("atomic_sum", "atomics", False),
        ("cpu_store", "cpu", False),
    ],
)
def test_an_experiment_that_could_not_tell_settles_nothing(user, name, outcome, is_run):
    ran = user.settle(user.shape(name))
    assert (ran.code, ran.verdicts) == (5, [("possible", outcome)]), ran.output
    assert bool(ran.runs) == is_run
    assert "Not settled by --confirm" in ran.output and "Next: check" in ran.output


@pytest.mark.parametrize(
    ("name", "code", "verdict"),
    [("overlap", 5, ("possible", "no-experiment")), ("kernel_before_wait", 1, ("race", "differs"))],
)
def test_a_part_of_a_finding_can_prove_it_but_not_clear_it(user, monkeypatch, name, code, verdict):
    monkeypatch.setattr(
        session.Session, "_untestable", lambda _, trial: "no-experiment" if trial.rank else None
    )
    ran = user.settle(user.shape(name))
    assert (ran.code, ran.verdicts, ran.runs > 0) == (code, [verdict], True), ran.output


def test_a_kernel_that_waits_for_the_cpu_settles_nothing(user):
    ran = user.settle(user.shape("kernel_waits_for_cpu"))
    assert (ran.code, ran.runs) == (5, 1), ran.output
    assert ("possible", "unfinished") in ran.verdicts
    assert {certainty for certainty, _ in ran.verdicts} == {"possible"}


@pytest.mark.parametrize("run", [1, 2])
def test_a_run_that_times_out_settles_nothing(user, monkeypatch, run):
    command = user.shape_or("overlap", f"[ -e audit/confirm/run-{run}.log ]", "exec sleep 600")
    user.audit(command)
    if run == 1:
        monkeypatch.setattr(session, "MAX_SLOWDOWN", 1)
    monkeypatch.setattr(session if run == 1 else search, "SPARE_SECONDS", 0)
    monkeypatch.setattr(search, "DELAY_SECONDS", 0)
    ran = user.confirm(command)
    assert (ran.code, ran.verdicts, ran.runs) == (5, [("possible", "timeout")], run), ran.output


def check_not_cleared(ran):
    """To refuse is as good as to leave it open."""
    assert ran.code in (2, 5) and ran.verdicts[0][0] == "possible", ran.output


def test_another_command_clears_nothing(user):
    user.audit(user.shape("blocking_receive"))
    alone = user.shape("blocking_receive")[-2:]
    for other in (user.shape("overlap"), user.shape("no_such_shape"), alone, ["true"]):
        check_not_cleared(user.confirm(other))


def test_other_arguments_with_the_same_calls_clear_nothing(user):
    user.audit(user.shape("optional_reader"))
    check_not_cleared(user.confirm(user.shape("optional_reader", "fixed")))


@pytest.mark.parametrize(
    "flag",
    [
        "-fstack-protector-all",
        "-DREADS=false",
    ],
)
def test_a_rebuilt_program_clears_nothing(user, stand_in, flag):
    *launcher, program = user.shape()
    shutil.copy(program, "app")
    user.audit(command := [*launcher, "./app", "optional_reader"])
    os.remove("app")
    shutil.copy(stand_in.compile(SHAPES, flag), "app")
    check_not_cleared(user.confirm(command))


# The command


def test_it_tells_the_number_of_runs_before_the_first(user):
    first = user.audit(command := user.shape("overlap"))
    assert first.output.splitlines()[-1].endswith(
        f"coherence audit --confirm audit -- {shlex.join(command)}"
    )
    check_cleared(ran := user.confirm(command))
    before, _ = ran.output.split("Run 1 of at most 12")
    assert "up to 12 times" in before and "wrong results on purpose" in before
    logs = sorted(path.name for path in Path("audit/confirm").glob("run-*.log"))
    assert (ran.runs, logs) == (2, ["run-1.log", "run-2.log"])


def test_a_second_confirm_goes_on_where_the_runs_ran_out(user):
    user.audit(command := user.shape("race_and_overlap"))
    ran = user.confirm(command, "--runs", "2")
    assert (ran.code, ran.runs, ran.verdicts) == (5, 2, [("possible", "no-runs")] * 2), ran.output
    assert "up to 2 times" in ran.output and "Next: test 2 possible races" in ran.output
    ran = user.confirm(command, "--runs", "4")
    assert ran.verdicts == [("possible", "no-runs"), ("race", "differs")], ran.output
    ran = user.confirm(command)
    assert "To test 1 possible race," in ran.output
    assert (ran.code, ran.verdicts) == (1, [("cleared", "same"), ("race", "differs")])
    assert user.confirm(command).runs == 0


def test_written_files_are_named_and_nothing_runs_without_overwrite(user, tmp_path):
    user.audit(command := user.shape("saves_result"))
    result = tmp_path / "result.bin"
    result.write_text("a good checkpoint")
    ran = user.confirm(command)
    assert (ran.code, ran.verdicts) == (2, [("possible", "untested")]), ran.output
    assert str(result) in ran.output and "--overwrite" in ran.output
    assert result.read_text() == "a good checkpoint" and not Path("audit/confirm").exists()
    check_cleared(user.confirm(command, "--overwrite"))
    assert result.stat().st_size == 256


def test_a_file_that_the_job_script_writes_is_named(user):
    ran = user.settle(["sh", "-c", f"{shlex.join(user.shape('overlap'))}; echo 42 > result.txt"])
    assert (ran.code, "result.txt" in ran.output) == (2, True), ran.output


def is_alive(process):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


@contextmanager
def stuck_confirm(user):
    """Gives its process and its ranks, which hang in the first run after a verdict."""
    verdict, hang = "[ -e audit/traces/verdicts.json ]", "echo $$ >> ranks; exec sleep 600"
    user.audit(command := user.shape_or("race_and_overlap", verdict, hang))
    (noted := Path("ranks")).touch()
    words = sys.executable, "-m", "coherence", "audit", *CONFIRM, "--", *command
    # A shell's background job inherits an ignored SIGINT, and nohup an ignored SIGHUP.
    words = "env", "--default-signal", *words
    with Path("said").open("w") as said:
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=said, stderr=said)
    try:
        if not eventually(lambda: len(noted.read_text().split()) == 2):
            pytest.fail(Path("said").read_text())
        yield process, noted.read_text().split()
    finally:
        process.kill()
        process.wait()
        for rank in filter(is_alive, noted.read_text().split()):
            with suppress(ProcessLookupError):
                os.kill(int(rank), signal.SIGKILL)


@pytest.mark.parametrize(
    "name",
    [
        "SIGINT",
        "SIGTERM",
        "SIGHUP",
    ],
)
def test_a_signal_ends_the_ranks_and_keeps_what_was_settled(user, name):
    with stuck_confirm(user) as (process, ranks):
        process.send_signal(getattr(signal, name))
        ran = Ran(process.wait(60), Path("said").read_text())
        assert ran.code == INTERRUPTED, ran.output
        assert eventually(lambda: not any(map(is_alive, ranks)))
    assert ran.verdicts == [("possible", "untested"), ("race", "differs")]
    assert "--confirm again" in ran.output


def test_traces_keep_their_verdicts_and_a_new_audit_drops_them(user):
    check_cleared(first := user.settle(command := user.shape("overlap")))
    os.remove("audit/findings.json")
    again = user.run("--traces", "audit")
    assert (again.code, again.findings, again.runs) == (0, first.findings, 0)
    assert user.audit(command).findings[0]["id"] == first.findings[0]["id"]
    assert user.run("--traces", "audit").verdicts == [("possible", "untested")]


def test_known_findings_are_not_tested(user):
    found = user.audit(command := user.shape("race_and_overlap")).findings
    (race,) = (it["id"] for it in found if lines(it) == marked_lines("blocking_receive"))
    entry = f'[[known]]\nid = "{race}"\nverdict = "possible"\nreason = "later"\nticket = "T-1"\n'
    Path("known.toml").write_text(entry)
    ran = user.confirm(command, "--known", "known.toml")
    assert (ran.code, ran.verdicts) == (0, [("cleared", "same"), ("possible", "untested")])
    assert "To test 1 possible race," in ran.output
    ran = user.confirm(command, "--known", "known.toml")
    assert (ran.code, ran.runs) == (0, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--confirm audit --out other", "takes no --out"),
        ("--confirm audit --api cuda", "takes no --out, --api"),
        ("--confirm audit --ranks 0", "--ranks"),
        ("--confirm audit --runs 1", "--runs must be 2 or more"),
        ("--confirm audit --runs 0", "--runs"),
        ("--confirm audit --runs many", "--runs"),
        ("--confirm audit --force audit", "not allowed with"),
        ("--confirm audit --traces audit", "not allowed with"),
        ("--runs 4", "belong to --confirm"),
        ("--overwrite", "belong to --confirm"),
        ("--force audit --runs 4", "belong to --confirm"),
        ("--confirm nowhere", "nowhere"),
        ("--confirm audit", "cannot read audit/findings.json"),
    ],
)
def test_bad_options_run_nothing(user, options, message):
    Path("audit").mkdir()
    ran = user.run(*options.split(), command=["touch", "ran"])
    assert (ran.code, message in ran.output) == (2, True), ran.output
    assert not Path("ran").exists()


def test_it_needs_the_command(user):
    ran = user.run(*CONFIRM)
    assert (ran.code, "name the command" in ran.output) == (2, True), ran.output


def test_an_audit_of_an_older_format_does_not_tell_its_files_and_needs_overwrite(user):
    shutil.copytree(SAMPLES / "format-1", "audit")
    before = [it["certainty"] for it in user.run("--traces", "audit").findings]
    ran = user.confirm(["touch", "ran"])
    assert (ran.code, "older release" in ran.output) == (2, True), ran.output
    assert not Path("ran").exists()
    ran = user.confirm(["touch", "ran"], "--overwrite")
    assert "possible" in before and [it["certainty"] for it in ran.findings] == before
    assert (ran.code, ran.runs, Path("ran").exists()) == (1, 1, True), ran.output
