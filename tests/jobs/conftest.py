import os
import re
import subprocess
import time
from pathlib import Path

import pytest
from launch import ENV
from tools import SEARCH, missing, need

from coherence.cli import main

LMOD = Path("/usr/share/lmod/lmod")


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
def modules(tmp_path):
    """Writes Lmod's module files from {name: {variable: value}}, and gives what finds them."""
    if not LMOD.exists():
        missing("Lmod (Debian: lmod)")

    def write(files):
        for name, variables in files.items():
            path = tmp_path / "modules" / f"{name}.lua"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(f'setenv("{k}", "{v}")\n' for k, v in variables.items()))
        return {
            "MODULESHOME": str(LMOD),
            "MODULEPATH": str(tmp_path / "modules"),
            "LMOD_IGNORE_CACHE": "1",
        }

    return write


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
