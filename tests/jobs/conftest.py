import json
import os
import re
import subprocess
import time
from pathlib import Path

import pytest
from launch import ENV
from tools import SEARCH, missing, need

from coherence.cli import main
from coherence.jobscript.profile import JOBS

LMOD = Path("/usr/share/lmod/lmod")
TARGETS = "partition/G", "craype-x86-trento", "craype-accel-amd-gfx90a", "craype-accel-amd-gfx942"


class Slurm:
    def __init__(self, pid, folder):
        self.enter = ["nsenter", f"--net=/proc/{pid}/ns/net"]
        own = {key: value for key, value in os.environ.items() if not key.startswith("SLURM")}
        self.env = own | ENV | {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": SEARCH}
        # With UCX, the MPICH wheel at times sends Slurm's PMI a longer line than it reads.
        self.env |= {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp"}

    def run(self, *words, cwd=None, env=None):
        return subprocess.run(
            [*self.enter, *map(str, words)],
            cwd=cwd,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=400,
        )

    def job(self, script, *words, cwd, env=None):
        """Submits a script, and gives its exit status and its log."""
        log = cwd / "job.log"
        done = self.run("sbatch", "--parsable", f"--output={log}", script, *words, cwd=cwd, env=env)
        assert done.returncode == 0, done.stderr
        # Not `sbatch --wait`, which comes to sleep 32 s between looks.
        for _ in range(1500):
            state = self.run("scontrol", "show", "job", done.stdout.strip()).stdout
            if not re.search("JobState=(PENDING|RUNNING|COMPLETING)", state):
                code, signal = map(int, re.search(r" ExitCode=(\d+):(\d+)", state).groups())
                return -signal or code, log.read_text()
            time.sleep(0.25)
        self.run("scancel", done.stdout.strip())
        pytest.fail(f"the job did not end:\n{state}\n{log.read_text() if log.exists() else ''}")


@pytest.fixture(scope="session")
def slurm(tmp_path_factory):
    for program in "slurmctld", "slurmd", "sbatch", "munged":
        need(program, "Slurm (Debian: slurmctld slurmd slurm-client munge)")
    need("ip", "iproute2, for Slurm's private network")
    unshare = [need("unshare"), "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        missing("root, to start Slurm in namespaces of its own")
    folder = tmp_path_factory.mktemp("slurm")
    with subprocess.Popen(
        [*unshare, "bash", Path(__file__).with_name("cluster.sh"), folder],
        env={"PATH": SEARCH},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as cluster:
        assert cluster.stdout.readline() == "ready\n"
        yield Slurm(cluster.pid, folder)


@pytest.fixture
def reframe(slurm, tmp_path):
    """Runs the ReFrame check on two ranks, with these settings of its variables."""
    partition = {"name": "gpu", "scheduler": "squeue", "launcher": "srun"}
    partition |= {"features": ["gpu"], "environs": ["builtin"]}
    partition["resources"] = [{"name": "_rfm_gpu", "options": ["--gpus={num_gpus_per_node}"]}]
    system = {"name": "test", "hostnames": [".*"], "partitions": [partition]}
    (tmp_path / "site.json").write_text(json.dumps({"systems": [system]}))

    def run(*settings, env=None):
        return slurm.run(
            *(need("reframe", "ReFrame (pip: reframe-hpc)"), "-C", "site.json", "--system", "test"),
            *("-c", JOBS / "reframe_check.py", "--run", "-S", "gpus=2"),
            *(word for setting in settings for word in ("-S", setting)),
            cwd=tmp_path,
            env={"HOME": str(tmp_path), "TMPDIR": str(tmp_path)} | (env or {}),
        )

    return run


@pytest.fixture
def modules(tmp_path):
    """Writes module files from {name: {variable: value} or Lua}, and gives what finds them."""
    if not LMOD.exists():
        missing("Lmod (Debian: lmod)")

    def write(files):
        for name, variables in files.items():
            path = tmp_path / "modules" / f"{name}.lua"
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(variables, str):
                path.write_text(variables)
            else:
                path.write_text("".join(f'setenv("{k}", "{v}")\n' for k, v in variables.items()))
        return {
            "MODULESHOME": str(LMOD),
            "MODULEPATH": str(tmp_path / "modules"),
            "LMOD_IGNORE_CACHE": "1",
        }

    return write


@pytest.fixture
def cray(tmp_path):
    """The module files of a Cray with two CPEs. As on LUMI, a CPE only changes the defaults."""
    files = {name: {} for name in TARGETS}
    for compiler in "cray", "gnu":
        files[f"PrgEnv-{compiler}/8"] = f'family("PrgEnv") setenv("PE_ENV", "{compiler.upper()}")'
    for cpe, mpich in ("24.11", "8.1.31"), ("25.09", "9.0.1"):
        root = tmp_path / "mpich" / mpich
        (root / "gtl/lib").mkdir(parents=True)
        for api in "hsa", "cuda":
            gtl = root / f"gtl/lib/libmpi_gtl_{api}.so"
            subprocess.run([need("cc"), "-shared", "-o", gtl, "-xc", "/dev/null"], check=True)
        (root / "rc.lua").write_text(f'module_version("cray-mpich/{mpich}", "default")')
        for stack in "cpe", "LUMI", "PDC":
            files[f"{stack}/{cpe}"] = {"LMOD_MODULERCFILE": root / "rc.lua"}
        files[f"cray-mpich/{mpich}"] = (
            f'prereq_any("PrgEnv-cray", "PrgEnv-gnu") setenv("CRAY_MPICH_ROOTDIR", "{root}")'
            f'setenv("CRAY_LD_LIBRARY_PATH", "{root}/lib")'
        )
    return files | {"rocm/6.2.4": {}, "cuda/6.2.4": {}}


@pytest.fixture
def jobs(capsys):
    """Runs `coherence jobs`: its exit code, standard output and standard error."""

    def call(*words):
        return main(["jobs", *map(str, words)]), *capsys.readouterr()

    return call


@pytest.fixture
def script(jobs, tmp_path):
    def write(*words):
        code, text, errors = jobs(*words)
        assert code == 0, errors
        (tmp_path / "sweep.sh").write_text(text)
        return tmp_path / "sweep.sh"

    return write
