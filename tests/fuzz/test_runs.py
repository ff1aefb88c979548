"""`run --fuzz` on the simulator, which shares nothing with the oracle."""

import pytest
from launch import coherence, results

from coherence.program.loading import from_files


def run(out, *words, quirks=(), ranks=None):
    flags = [word for quirk in quirks for word in ("--quirk", quirk)]
    done = coherence("run", "--backend", "sim", "--out", out, *flags, *words, ranks=ranks)
    assert "Traceback" not in done.stderr, done.stderr
    return done, list(results(out).values())


@pytest.mark.parametrize(
    ("seed", "count", "ranks", "quirks"),
    [
        (1, 20, 2, []),
        (2, 20, 2, ["lazy", "caches"]),
        (3, 40, None, ["lazy", "one-gpu", "no-host-access"]),
        (4, 40, None, ["caches"]),
    ],
)
def test_an_ordered_program_is_never_wrong(tmp_path, seed, count, ranks, quirks):
    words = "--fuzz", count, "--seed", seed, "--suite", "smoke"
    done, rows = run(tmp_path / "fuzz.jsonl", *words, quirks=quirks, ranks=ranks)
    assert done.returncode == 0, done.stdout
    written = [row for row in rows if "~" not in row["id"]]
    assert len(written) == count and all(row["verdict"] != "skipped" for row in written)
    for ordered, usual, rare in ((True, "pass", "inconclusive"), (False, "exposed", "unseen")):
        verdicts = [row["verdict"] for row in rows if row["ordered"] == ordered]
        assert set(verdicts) <= {usual, rare, "masked"}
        assert verdicts.count(usual) > 0.6 * len(verdicts)
    assert not list(tmp_path.glob("*.py"))


def test_a_violation_shrinks_to_a_case_file_that_shows_it_again(tmp_path):
    fault = ["stream-wait-ignored"]
    words = "--fuzz", 8, "--seed", 1, "--suite", "smoke"
    done, rows = run(tmp_path / "fuzz.jsonl", *words, quirks=fault, ranks=2)
    assert done.returncode == 1 and f"--cases {tmp_path / 'fuzz.py'}" in done.stdout
    small = from_files([tmp_path / "fuzz.py"])
    assert max(len(row["steps"]) for row in rows if row["verdict"] == "violation") > 4
    for variant in small:
        assert [step.verb for step in variant.listing.steps][1:-1] == ["record", "wait_event"]
    for quirks, verdict in ((fault, "violation"), ([], "pass")):
        _, rows = run(tmp_path / f"{verdict}.jsonl", "--cases", tmp_path / "fuzz.py", quirks=quirks)
        assert [row["verdict"] for row in rows if row["ordered"]] == [verdict] * len(small)


def test_a_violation_among_the_default_suites_programs_is_shrunk_too(tmp_path):
    words = "--family", "random", "-k", "one_gpu,n=1", "--trials", 1
    done, rows = run(tmp_path / "r.jsonl", *words, quirks=["stream-wait-ignored"])
    assert done.returncode == 1 and f"--cases {tmp_path / 'r.py'}" in done.stdout
    broken = [row for row in rows if row["verdict"] == "violation"]
    assert all(row["causes"] and row["evidence"] for row in broken)
    small = [test.listing for test in from_files([tmp_path / "r.py"])]
    assert small and all("wait_event" in [step.verb for step in each.steps] for each in small)
    assert max(len(each.steps) for each in small) < max(len(row["steps"]) for row in broken)


def test_most_of_the_default_suites_programs_pass_on_a_plain_node(tmp_path):
    words = "--family", "random", "--trials", 1, "--device-mpi", "none", "--exclude", "managed"
    done, rows = run(tmp_path / "r.jsonl", *words, quirks=["one-gpu", "no-host-access", "lazy"])
    verdicts = [row["verdict"] for row in rows if "~" not in row["id"]]
    assert (done.returncode, len(verdicts)) == (0, 120)
    assert verdicts.count("pass") >= 80
