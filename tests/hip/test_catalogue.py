"""The main job on two ranks, through hip-python and the stand-in, beside the simulator's own."""

import re

import pytest
from launch import coherence, lines, results
from runner.running import sample_of_the_suite

# MPI's requests take no other path through the bindings, and chance decides some of their races.
NO_REQUESTS = "--exclude", "completion=", "--exclude", "mpi,n="
QUICKLY = "--trials", 1, *sample_of_the_suite(), *NO_REQUESTS
# The oldest bindings run the families with the rarer calls; the conformance suite has the rest.
FAMILIES = {
    "6.2": ("calls", "descriptors", "graphs", "host-functions", "memset", "modules", "rccl"),
    "newest": (),
}
# 5.2 has no hipLaunchHostFunc, and that case is dangerous on 7.1.
SKIPPED = {"5.2": "host_function", "7.1": "ipc_event_recorded_again"}


def run(folder, backend, *words, env=(), quirk="memset-waits-unless-at-base"):
    """By default as ROCm 6 behaves, so that some calls wait out the gate."""
    out, env = folder / f"{backend}.jsonl", dict(env, COHERENCE_SIM_QUIRKS=quirk)
    ran = coherence("run", "--backend", backend, "--out", out, *words, ranks=2, env=env)
    return ran, out


def findings(path, families=()):
    rows = [it for it in results(path).values() if not families or it["family"] in families]
    verdicts = {line["id"]: line["verdict"] for line in rows}
    return verdicts | {line["id"]: line["behaviour"] for line in lines(path, "call")}


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    ran, out = run(tmp_path_factory.mktemp("sim"), "sim", *QUICKLY)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return out


@pytest.mark.parametrize(("wheel", "headers"), [("6.2", "5.2"), ("newest", "7.1")])
def test_the_catalogue_gives_the_simulator_s_verdicts(rocm, simulated, tmp_path, wheel, headers):
    chosen = [word for family in FAMILIES[wheel] for word in ("--family", family)]
    ran, out = run(tmp_path, "hip", *QUICKLY, *chosen, env=rocm.stand_in(wheel, headers))
    assert ran.returncode == 0, ran.stdout + ran.stderr
    expected = findings(simulated, FAMILIES[wheel])
    expected |= {name: "skipped" for name in expected if SKIPPED[headers] in name}
    assert findings(out) == expected
    assert {"pass", "exposed", "masked", "waits", "returns early"} <= set(findings(out).values())

    (header,) = lines(out, "run")
    assert (header["backend"], header["simulated"]) == ("hip", True)
    assert (header["stack"]["runtime"], header["stack"].get("version")) == ("simulator", None)
    assert "HIP" not in header["stack"]["components"]
    assert not re.search(r"\d\.\d", header["label"])
    assert "simulated" in ran.stdout.lower()


def test_a_faulty_runtime_gives_a_violation(rocm, tmp_path):
    quirk = "stream-sync-returns-early"
    ran, out = run(tmp_path, "hip", "--suite", "smoke", env=rocm.stand_in(), quirk=quirk)
    assert ran.returncode == 1, ran.stdout + ran.stderr
    assert "violation" in findings(out).values()


def test_no_two_threads_are_inside_the_library_at_once(rocm, tmp_path):
    """The stand-in fails such a call, where the real library can corrupt the heap."""
    chosen = "-k", "sharing=shared,gpus=1,observer=cpu", "--trials", 5
    ran, out = run(tmp_path, "hip", *chosen, env=rocm.stand_in())
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert set(findings(out).values()) == {"exposed", "pass"}
