"""A variable's value is stored only if it cannot be private, and stacks still match."""

import json
import os

import pytest
from launch import coherence, lines
from results.made_up import file, header, result, save

from coherence.cli import main
from coherence.export.observed import observed
from coherence.report.output import FORMATS
from coherence.results.compare import stack_differences
from coherence.site import environment
from coherence.site.checks.variables import PER_THREAD, SERIALIZING

PRIVATE = "ghp_16C7e42F292c6912E7710c838347Ae178B4a"


@pytest.fixture
def recorded(monkeypatch):
    def record(**variables):
        monkeypatch.setattr(os, "environ", variables)
        found = environment.variables()
        monkeypatch.undo()
        return found

    return record


@pytest.mark.parametrize(
    "value", [PRIVATE, "hunter2", "/users/ada", "10.150.3.7", "deadbeef", "1" * 32, "on,ada"]
)
def test_an_unknown_variables_text_is_stored_as_a_digest(recorded, value):
    stored = recorded(CUDA_PAT=value)["CUDA_PAT"]
    assert value not in stored
    assert stored == recorded(CUDA_PAT=value)["CUDA_PAT"]
    assert stored != recorded(CUDA_PAT=value + "x")["CUDA_PAT"]


@pytest.mark.parametrize(
    "value", ["", "0", " 1", "-1", "8k", "16MB", "0x3f", "0.5", "2.28.3-1", "On", "n", "auto"]
)
def test_a_number_or_a_switch_is_stored_as_it_is(recorded, value):
    assert recorded(UCX_NEW=value) == {"UCX_NEW": value}


@pytest.mark.parametrize("name", [*SERIALIZING["hip"], *SERIALIZING["cuda"], PER_THREAD])
def test_the_doctor_can_quote_the_variables_that_it_checks(recorded, name):
    assert recorded(**{name: "odd"}) == {name: "odd"}


def test_a_run_and_the_doctor_show_a_swept_value_and_no_other(tmp_path):
    env = {"CUDA_PAT": PRIVATE, "UCX_NEW": "zcopy", "COHERENCE_SWEPT": "UCX_NEW,HSA_ABSENT"}
    out = tmp_path / "run.jsonl"
    words = "--backend", "sim", "--suite", "smoke", "-k", "call_memset", "--out", out
    done = [coherence("run", *words, env=env), coherence("doctor", *words[:2], env=env)]
    assert [each.returncode for each in done] == [0, 0], done
    written = [path.read_text() for path in tmp_path.iterdir()]
    assert PRIVATE not in "".join([*written, *(each.stdout + each.stderr for each in done)])
    stack = lines(out, "run")[0]["stack"]
    assert (stack["environment"]["UCX_NEW"], stack["swept"]) == ("zcopy", ["UCX_NEW"])


def stored(path, variables, verdict="pass", swept=(), started="2026-01-01"):
    run = header(environment=variables, started=started)
    if swept:
        run.stack.swept = list(swept)
    return str(save(path, file(result("a", "pass"), result("b", verdict), run=run)))


@pytest.mark.parametrize("name", FORMATS)
def test_anonymize_removes_the_values_of_an_older_file(name, tmp_path, capfd):
    paths = [
        stored(tmp_path / f"{end}.jsonl", {"CUDA_PAT": PRIVATE + end, "HSA_XNACK": "1"})
        for end in "ab"
    ]
    assert main(["report", *paths, "--format", name]) == 0
    assert PRIVATE[4:] in capfd.readouterr().out
    assert main(["report", *paths, "--format", name, "--anonymize"]) == 0
    text = "".join(capfd.readouterr())
    assert PRIVATE[4:] not in text and "sha256:" not in text
    assert "value2" in text


@pytest.mark.parametrize("flags", [[], ["--anonymize"]])
@pytest.mark.parametrize("swept", [(), ("UCX_NEW",)])
def test_a_baseline_with_full_values_matches_a_run_with_digests(
    swept, flags, recorded, tmp_path, capfd
):
    """Only the baseline of the same stack has the masked row that is now exposed."""
    for value, verdict in ("zcopy", "masked"), ("bcopy", "exposed"):
        stored(tmp_path / "old" / f"{value}.jsonl", {"UCX_NEW": value}, verdict, swept=swept)
    for value, status in ("zcopy", 1), ("bcopy", 0):
        new = stored(tmp_path / f"{value}.jsonl", recorded(UCX_NEW=value), "exposed", (), "2026-02")
        words = [new, "--baseline", str(tmp_path / "old"), "--status", "--format", "json", *flags]
        assert main(["report", *words]) == status, capfd.readouterr().err


def test_a_value_and_its_digest_are_one_stack(recorded, tmp_path, capfd):
    full = {"UCX_NEW": "zcopy"}
    same, other = recorded(**full), recorded(UCX_NEW="bcopy")
    assert stack_differences(header(environment=full), header(environment=same)) == []
    assert len(stack_differences(header(environment=full), header(environment=other))) == 1
    for name, variables in ("a", full), ("b", same):
        stored(tmp_path / f"{name}.jsonl", variables)
    assert main(["report", str(tmp_path), "--format", "json"]) == 0
    assert len(json.loads(capfd.readouterr().out)["columns"]) == 1


def test_a_shared_report_keeps_the_swept_values(tmp_path, capfd):
    for value in "zcopy", "bcopy":
        stored(tmp_path / f"{value}.jsonl", {"UCX_NEW": value}, swept=["UCX_NEW"])
    assert main(["report", str(tmp_path), "--format", "csv", "--anonymize"]) == 0
    assert "UCX_NEW=zcopy" in capfd.readouterr().out


def test_a_vendors_ticket_has_no_private_value_of_an_older_file():
    row = result("a", "violation")
    made = file(row, run=header(environment={"CUDA_PAT": PRIVATE, "UCX_TLS": "self,sm"}))
    assert "Variables: CUDA_PAT=(not shown), UCX_TLS=self,sm" in observed(made, row)
