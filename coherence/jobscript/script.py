"""Writes a sweep's job script from jobs/sweep.sh.j2."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from coherence.errors import InputError
from coherence.jobscript.profile import CRAY_MPI, JOBS, Profile, core_mask
from coherence.jobscript.sweep import Configuration
from coherence.site.environment import is_recorded, names_a_runtime
from coherence.site.mpi import GTL

MINUTES_PER_CONFIGURATION = 20
REPORT_SECONDS = 120
MULTI_GPU_FAMILIES = ("multi-gpu", "descriptors", "generated-multi-gpu", "random")
MULTI_GPU_TESTS = tuple(word for family in MULTI_GPU_FAMILIES for word in ("--family", family))
SHARING = ("--exclusive", "--oversubscribe", "-s")  # sbatch takes only one of these


@dataclass(frozen=True, kw_only=True)
class Job:
    profile: Profile
    configurations: list[Configuration]
    command: str  # the one that writes this script again
    python: str
    account: str | None
    partition: str | None
    nodes: int
    seconds: int | None
    launches: int
    baseline: str | None
    known: str | None
    run_options: Sequence[str]
    own_selection: bool  # the run options choose the tests, so every run has those


def render(job: Job) -> str:
    _check_modules(job.profile, job.configurations)
    site = job.profile
    wanted = MINUTES_PER_CONFIGURATION * len(job.configurations) * min(job.nodes, 2)
    seconds = job.seconds or 60 * min(wanted, site.max_minutes or wanted)
    # The profile's limit is that of its own partition.
    usual = job.partition is None or f"--{_queue(site)}={job.partition}" in site.directives
    if usual and site.max_minutes and seconds > 60 * site.max_minutes:
        raise InputError(
            f"{site.name} allows {site.max_minutes} minutes. Lower --time, or raise "
            "`max_minutes` in a profile of your own."
        )
    masks = ",".join(f"{core_mask(cores):#x}" for cores in site.cores)
    templates = Environment(
        loader=FileSystemLoader(JOBS),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"word": shlex.quote, "words": _words, "module": _module}
    return templates.get_template("sweep.sh.j2").render(
        job=job,
        site=site,
        cray_mpi=CRAY_MPI,
        gtl=GTL.get(site.backend) if site.cray else None,  # the simulator needs none
        slurm=site.scheduler == "slurm",
        directives=_directives(job, ceil(seconds / 60)),
        seconds=seconds - min(REPORT_SECONDS, seconds // 10),
        launch=[*site.launch, *([f"--cpu-bind=mask_cpu:{masks}"] if masks else [])],
        require=",".join(need for need in site.require if need != "multi-gpu"),
        require_all=",".join(dict.fromkeys([*site.require, "multi-gpu"])),
        swept_modules=bool(job.configurations[0].modules),
        swept_variables=[setting.partition("=")[0] for setting in job.configurations[0].settings],
        labelled=not _results_differ_by_configuration(job),
        multi_gpu_tests=() if job.own_selection else MULTI_GPU_TESTS,
    )


def _results_differ_by_configuration(job: Job) -> bool:
    """If not, they need labels, or they would merge into one column of the report."""
    if job.profile.container:  # two images with the same versions can still differ
        return False
    settings = (
        setting.partition("=") for config in job.configurations for setting in config.settings
    )
    simulated = job.profile.backend == "sim"
    return all(is_recorded(name, value, simulated) for name, _, value in settings)


def _directives(job: Job, minutes: int) -> list[str]:
    site = job.profile
    time, bank = ("time", "account") if site.scheduler == "slurm" else ("time-limit", "bank")
    options = ["--job-name=coherence", f"--nodes={job.nodes}", f"--{time}={minutes}"]
    if site.scheduler == "slurm":
        options.append(f"--ntasks-per-node={site.gpus}")
    if job.account is not None:
        if not job.account.strip() or "\\" in job.account:  # sbatch has no way to quote one
            raise InputError(f"--account {job.account!r} is empty, or has a backslash.")
        before, after = site.account.split("{account}")
        account = job.account.strip().removeprefix(before).removesuffix(after)
        options.append(f"--{bank}={before}{account}{after}")
    own = site.directives
    if job.partition is not None:
        if not re.fullmatch(r"\w[\w.,+-]*", job.partition, re.ASCII):
            raise InputError(f"--partition {job.partition!r} is not a name such as dev-g.")
        queue = _queue(site)
        options.append(f"--{queue}={job.partition}")
        own = [each for each in own if not each.startswith((f"--{queue}=", f"-{queue[0]}"))]
    if _names_cores(site) and not any(each.startswith(SHARING) for each in own):
        own = [*own, "--exclusive"]
    return [_quoted(option) for option in options + own]


def _names_cores(site: Profile) -> bool:
    """srun refuses cores that the job lacks, and only some partitions give a job whole nodes."""
    launch = " ".join([*site.launch, *site.one_gpu, *site.all_gpus])
    return bool(site.cores or re.search(r"--cpu[-_]bind=\S*(mask|map)_(cpu|ldom)", launch))


def _queue(site: Profile) -> str:
    return "partition" if site.scheduler == "slurm" else "queue"


def _quoted(directive: str) -> str:
    """No shell reads a directive, and Flux mistakes shlex's `'"'"'` for a triple quote."""
    if shlex.quote(directive) == directive:
        return directive
    return '"' + directive.replace('"', r"\"") + '"'


def _words(words: Sequence[str]) -> str:
    """shellcheck takes a bare comma in an array for a mistake."""
    return " ".join(f"'{w}'" if "," in w and shlex.quote(w) == w else shlex.quote(w) for w in words)


def _module(name: str) -> str:
    """A shell word in which the placeholders are variables, and all else is text."""
    text = re.sub(r'[\\"$`]', r"\\\g<0>", name)
    filled = re.sub(r"\{(version|cpe|out)\}(?!$)", r"${\1}", text)
    filled = re.sub(r"\{(version|cpe|out)\}$", r"$\1", filled)
    return f'"{filled}"' if "{" in name else _words([name])


def _check_modules(site: Profile, configurations: list[Configuration]) -> None:
    """Refuses a version that nothing would load, since its column would have a false name."""
    for module in (module for config in configurations for module in config.modules):
        if site.backend == "sim" and names_a_runtime(module):
            raise InputError(f"simulated results name no GPU runtime. Leave out {module}.")
    shell = " ".join(site.before_modules + site.after_modules)
    for part, example, values in (
        ("version", "6.2.4", [config.version for config in configurations]),
        ("cpe", "24.11:6.2.4", [config.cpe for config in configurations]),
    ):
        users = [module for module in site.modules if f"{{{part}}}" in module]
        images = [word for word in site.container if f"{{{part}}}" in word]
        if images and not all(values):
            raise InputError(f"the container {images[0]} has no default. Write --rocm {example}")
        if any(values) and not users and not images and not re.search(rf"\$\{{?{part}\b", shell):
            raise InputError(
                f"the profile of {site.name} cannot load {max(values)}: none of its `modules` "
                f"has {{{part}}}. Leave it out, or add such a module in a profile of your own."
            )
        for module in users:
            if not all(values) and f"{{{part}}}" in module.removesuffix(f"/{{{part}}}"):
                raise InputError(f"the module {module} has no default. Write --rocm {example}")
