import re
import shlex
import subprocess

import pytest
from tools import need

from coherence.jobscript.profile import JOBS, load, sites
from coherence.jobscript.script import MULTI_GPU_FAMILIES
from coherence.jobscript.sweep import Pair, configurations, parse_pairs, parse_variables
from coherence.program.loading import Selection
from coherence.runner.job.choice import built_in

AWKWARD = "a b'c\"d $(touch x) `touch x`; #"


@pytest.mark.parametrize("site", sites())
def test_the_ready_script_is_what_its_header_says(site, jobs):
    ready = (JOBS / f"sweep-{site}.sh").read_text()
    command = shlex.split(ready.split("# Made by: ")[1].splitlines()[0])
    assert jobs(*command[2:]) == (0, ready, ""), "run `make jobs`"
    assert load(site).name in ready


def test_every_script_passes_shellcheck(jobs, tmp_path):
    for site in sites():
        words = ["--site", site, "--account", "a", "--nodes", 2, "--sweep", "HSA_XNACK=unset,a b"]
        (tmp_path / f"{site}.sh").write_text(jobs(*words)[1])
    (tmp_path / "bare.toml").write_text("gpus = 1")
    (tmp_path / "bare.sh").write_text(jobs("--site", tmp_path / "bare.toml")[1])
    for name, line in ("cray", "cray = true"), ("mpi", 'modules = ["{cray-mpi}"]'):
        (tmp_path / f"{name}.toml").write_text(line)
        (tmp_path / f"{name}.sh").write_text(jobs("--site", tmp_path / f"{name}.toml")[1])
    scripts = [*JOBS.glob("*.sh"), *JOBS.glob("*.sbatch"), *tmp_path.glob("*.sh")]
    done = subprocess.run([need("shellcheck"), *scripts], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_header_makes_the_script_again(jobs):
    first = jobs(
        *("--site", "lumi", "--account", AWKWARD, "--rocm", "6.2.4,", "rocm/6.4", "--time", 90),
        *("--sweep", "HSA_XNACK=0,1", "--require", "none", "--", "--cases", AWKWARD),
    )
    command = shlex.split(first[1].split("# Made by: ")[1].splitlines()[0])
    assert jobs(*command[2:]) == first


@pytest.mark.parametrize(
    "typed",
    [
        ["6.2.4,6.10"],
        [" 6.2.4 , 6.10, "],
        ["6.2.4", "6.10"],
        ["6.2.4,", "6.10"],
        ["rocm/6.2.4 rocm/6.10"],
        ["ROCm 6.2.4; rocm-6.10"],
        ["v6.2.4\r\n6.10\r\n6.2.4"],
    ],
)
def test_versions_as_people_type_them(typed, script):
    assert parse_pairs(typed) == [Pair("", "6.2.4"), Pair("", "6.10")]
    assert "\"$1\" rocm-6.10 '' 6.10\n" in script("--site", "slurm", "--rocm", *typed).read_text()


@pytest.mark.parametrize(
    "typed", ["24.11:6.2.4", "24.11 : 6.2.4", "cpe/24.11:rocm/6.2.4", "LUMI/24.11:6.2.4"]
)
def test_pairs_as_people_type_them(typed):
    assert parse_pairs([typed]) == [Pair("24.11", "6.2.4")]


def test_cells_are_each_pair_with_each_setting():
    variables = parse_variables(["HSA_XNACK = unset, 1", 'UCX_TLS="sm,self"'])
    found = configurations("hip", parse_pairs(["24.11:6.2.4 7.0"]), variables)
    assert [cell[1:4] for cell in found] == [
        (cpe, version, [xnack, "UCX_TLS=sm,self"])
        for cpe, version in [("24.11", "6.2.4"), ("", "7.0")]
        for xnack in ("HSA_XNACK", "HSA_XNACK=1")
    ]


def test_no_two_cells_share_a_file():
    values = ["a/b", "a b", "a_b", "x" * 300, "x" * 301]
    names = {cell.name for cell in configurations("hip", [Pair()], {"UCX_TLS": values})}
    assert len(names) == 5
    assert all("/" not in name and len(name) < 200 for name in names)


@pytest.mark.parametrize(
    ("name", "labelled"),
    [
        ("HSA_XNACK", False),
        ("OMP_NUM_THREADS", True),
        ("ROCM_PATH", True),
        ("UCX_NET_DEVICES", True),
        ("FI_CXI_OPTIMIZED_KEYS", True),
    ],
)
def test_cells_that_the_results_cannot_tell_apart_get_labels(name, labelled, script):
    text = script("--site", "slurm", "--sweep", f"{name}=unset,1").read_text()
    assert ('--label "$configuration"' in text) == labelled


@pytest.mark.parametrize("option", ["-k", "--cases", "--family", "--fuzz", "--trials"])
def test_rows_that_the_user_chose_run_in_the_all_gpus_step_too(option, script):
    value = "memset" if option in ("-k", "--family") else "5"
    text = script("--site", "slurm", "--", option, value).read_text()
    assert ("--family multi-gpu" in text) == (option == "--trials")


def test_a_simulated_sweep_names_no_rocm_version(script):
    text = script("--site", "slurm", "--backend", "sim", "--rocm", "6.2.4").read_text()
    assert '"$1" sim-1 ' in text
    assert "--expect-rocm" not in text


@pytest.mark.parametrize(
    ("words", "line"),
    [
        (["--site", "setonix", "--account", "pawsey01"], "#SBATCH --account=pawsey01-gpu"),
        (["--site", "setonix", "--account", "pawsey01-gpu"], "#SBATCH --account=pawsey01-gpu"),
        (["--site", "flux", "--account", "asc"], "# flux: --bank=asc"),
        (["--site", "lumi", "--rocm", "6.1,6.2,6.3"], "#SBATCH --time=60"),
        (
            ["--site", "frontier", "--sweep", "GPU_MAX_HW_QUEUES=1,2,3,4,5,6,7"],
            "#SBATCH --time=120",
        ),
        (["--site", "lumi", "--time", "1:30:01"], "#SBATCH --time=91"),
    ],
)
def test_directives(words, line, script):
    assert line in script(*words).read_text().splitlines()


@pytest.mark.parametrize(
    ("versions", "says"),
    [
        ("24.11:6.2.4,26.03:7.0.2", ""),
        ("6.2.4,6.4.1", ""),
        ("6.4.1,7.0.2", "one major version"),
        ("24.11:7.0.2", "CPE 24.11 is built for ROCm 6, not for 7.0.2"),
        ("6.2.2:24.03", "looks reversed. The CPE comes first: 24.03:6.2.2"),
        ("6.2.4:6.4.2", "6.2.4 in 6.2.4:6.4.2"),
        ("24.11,6.2.4", "24.11 looks like a CPE"),
        ("27.03:10.0.0", ""),
    ],
)
def test_a_pair_that_cray_mpich_will_refuse_gets_a_warning(versions, says, jobs):
    code, _, errors = jobs("--site", "frontier", "--rocm", versions)
    assert code == 0
    assert says in errors
    assert len(errors.splitlines()) == bool(says)


def test_a_reversed_pair_gets_a_warning_with_cuda_too(jobs):
    words = "--site", "frontier", "--backend", "cuda", "--cuda"
    assert "24.11:12.6" in jobs(*words, "12.6:24.11")[2]
    assert jobs(*words, "24.11:12.6,24.11:24.11")[2] == ""


def test_the_manuals_examples_take_their_versions_from_the_ready_scripts():
    """So that one place has to follow a site's modules."""
    pages = [JOBS.parent / "README.md", *(JOBS.parent / "docs").rglob("*.md")]
    text = "".join(page.read_text() for page in pages)
    examples = re.findall(r"coherence jobs --site (\w+) .*--rocm (\S+)", text)
    assert {"frontier", "lumi"} <= {site for site, _ in examples}
    for site, versions in examples:
        ready = re.search(r"--rocm=(\S+)", (JOBS / f"sweep-{site}.sh").read_text())[1]
        assert set(versions.split(",")) <= set(ready.split(",")), site


def test_each_install_for_a_cluster_takes_the_hip_python_of_the_manuals_oldest_rocm():
    readme = (JOBS.parent / "README.md").read_text()
    upgrade = (JOBS.parent / "docs/upgrade.md").read_text()
    swept = re.search(r"coherence jobs .*--rocm (\S+)", upgrade)[1]
    oldest = min(tuple(map(int, pair.version.split(".")[:2])) for pair in parse_pairs([swept]))
    for page in readme, (JOBS.parent / "docs/install.md").read_text():
        commands = re.findall(r"pip (?:wheel --wheel-dir|install --no-cache-dir) [^`\n]*", page)
        assert commands
        for command in commands:
            assert "'hip-python=={}.{}.*'".format(*oldest) in command


def test_the_install_page_is_safe_to_follow_on_a_cray():
    page = (JOBS.parent / "docs/install.md").read_text()
    assert "oldest Cray MPICH" in page
    assert " ".join(load("frontier").variables) in page
    (block,) = [block for block in page.split("```") if "LD_PRELOAD=" in block]
    command = ["bash", "-c", block.removeprefix("sh")]
    done = subprocess.run(command, env={"CRAY_LD_LIBRARY_PATH": "/lib"}, capture_output=True)
    assert b"CRAY_MPICH_ROOTDIR: load cray-mpich" in done.stderr


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["--rocm", "latest"], "'latest' is not a version"),
        (["--rocm", "6.2.4$(reboot)"], "is not a version"),
        (["--rocm", "6..2"], "is not a version"),
        (["--rocm", "6.2-6.4"], "is not a version"),
        (["--rocm", " , "], "empty"),
        (["--rocm", "24.11:6.2.4"], "none of its `modules` has {cpe}"),
        (["--account", "a\nreboot"], "line break"),
        (["--account", " "], "empty"),
        (["--sweep", "HSA_XNACK"], "HSA_XNACK=0,1"),
        (["--sweep", "HSA_XNACK=0\n1"], "line break"),
        (["--sweep", "out=1"], "in capitals"),
        (["--sweep", "HSA_A=" + ",".join(map(str, range(201)))], "the limit is 200"),
        (["--nodes", "0"], "whole number"),
        (["--time", "0:00"], "not a time"),
        (["--require", "mpi"], "device-mpi"),
        (["--baseline", "nowhere.jsonl"], "nowhere.jsonl"),
        (["--site", "frontier", "--time", "121"], "allows 120 minutes"),
        (["--", "--suite", "huge"], "--suite"),
        (["--", "-k", "no_such_case"], "no_such_case"),
        (["--", "--family", "memest"], "memest"),
        (["--baseline", str(JOBS.parent / "tests/results/samples/schema-1.jsonl")], "simulated"),
        (["--", "--out", "a.jsonl"], "sets --out"),
        (["--", "--seed", "3"], "add --fuzz N"),
        (["--", "--fuzz", "3", "--cases", "mine.py"], "choose one"),
        (["--", "--quirk", "lazzy"], "did you mean lazy?"),
        (["--", "--quirk", "lazy"], "belong to the simulator"),
        (["--", "--no-gates"], "would be accepted"),
        (["--", "--peers", "node"], "sets --peers"),
        (["--", "--backend", "sim"], "before the `--`"),
    ],
)
def test_bad_arguments(words, says, jobs):
    code, text, errors = jobs("--site", "slurm", *words)
    assert (code, text) == (2, "")
    assert says in errors


def test_the_all_gpus_step_has_every_family_that_needs_a_second_gpu():
    tests = Selection().apply(built_in())
    assert {test.family for test in tests if test.listing.devices[1:]} == {*MULTI_GPU_FAMILIES}
