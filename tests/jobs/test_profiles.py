import codecs
import re

import pytest
from launch import ROOT, coherence

from coherence.jobscript.profile import JOBS, Profile, core_mask, load, sites

# Hardware threads next to GPUs 0 to 7 of a Trento node start here, eight to a group.
TRENTO = [48, 56, 16, 24, 0, 8, 32, 40]


def test_the_shipped_sites():
    assert sites() == [
        "adastra", "dardel", "flux", "frontier", "lumi", "nvidia", "setonix", "slurm",
    ]  # fmt: skip
    for site in sites():
        assert "has not been run" in load(site).note
        assert "device-mpi" in load(site).require


@pytest.mark.parametrize("site", ["adastra", "dardel", "frontier", "lumi", "setonix"])
def test_each_rank_gets_the_cores_next_to_its_gpu(site, script):
    option = re.search("mask_cpu:([0-9a-fx,]+)", script("--site", site).read_text())[1]
    masks = [int(mask, 16) for mask in option.split(",")]
    group = 0xFF if site in ("adastra", "setonix") else 0xFE
    assert masks == [group << first for first in TRENTO]


def test_core_lists():
    assert core_mask("0") == 1
    assert core_mask("1-3, 6") == 0b1001110
    assert [core_mask(text) for text in ("", "3-1", "a", "1-", "1,,2")] == [0] * 5


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    ],
)
def test_a_profile_as_editors_save_it(save, tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes(save((JOBS / "sites/lumi.toml").read_text()))
    assert load(str(path)) == load("lumi")


@pytest.mark.parametrize(
    ("data", "cause", "fix"),
    [
        ("gpus = 4\n".encode("utf-16"), "line 1: not UTF-8", "Save it as UTF-8"),
        (codecs.BOM_UTF8 + b"gpus = 4\n#\xe9", "line 2: not UTF-8", "Save it as UTF-8"),
        ("gpus = 4\n".encode("utf-16-le"), "not valid TOML", "save it as UTF-8"),
        (b"gpus = 4\rcray = true\r", "not valid TOML", "LF or CRLF"),
        ("gpus\N{NO-BREAK SPACE}= 4".encode(), "line 1, column 5", "plain spaces"),
        (b"```toml\ngpus = 4\n```\n", "line 1, column 1", "no ``` fence"),
        ("name = \u201cmine\u201d".encode(), "line 1, column 8", "straight quotes"),
        (b'before_modules = ["module\xc2\xa0purge"]', "no-break space", "type a plain one"),
    ],
)
def test_a_file_that_is_not_plain_toml_gets_the_cause_and_the_fix(data, cause, fix, jobs, tmp_path):
    (tmp_path / "mine.toml").write_bytes(data)
    code, text, errors = jobs("--site", tmp_path / "mine.toml")
    assert (code, text) == (2, "")
    assert cause in errors and fix in errors


def test_a_profile_changes_only_what_it_names_of_its_base(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('base = "LUMI"\ndirectives = ["--partition=dev-g"]\n')
    mine = load(str(path))
    assert (mine.name, mine.directives) == ("mine", ["--partition=dev-g"])
    assert mine.cores == load("lumi").cores != []


@pytest.mark.parametrize(
    ("line", "says"),
    [
        (b"moduels = []", "unknown key 'moduels'. Did you mean 'modules'?"),
        (b"[slurm]", "unknown key 'slurm'"),
        (b'gpus = "eight"', "`gpus`: Expected `int`, got `str`"),
        (b"gpus = 0", "`gpus`: Expected `int` >= 1"),
        (b'scheduler = "pbs"', "choose from 'slurm', 'flux'"),
        (b'visible = "GPUS"', "choose from 'ROCR_VISIBLE_DEVICES', 'HIP_"),
        (b'require = ["mpi"]', "'mpi'; choose from 'host-access', 'device-mpi'"),
        (b'modules = "rocm"', "`modules`: Expected `array`"),
        (b'modules = ["rocm/{rocm}"]', "{version} and {cpe} are filled in"),
        (b'modules = ["rocm mpi"]', "one module for each entry"),
        (b'modules = ["{cray-mpi}/8"]', "an entry of its own"),
        (b'variables = ["HSA_XNACK"]', '"HSA_XNACK=1"'),
        (b'variables = ["HSA_XNACK= 1"]', '"HSA_XNACK=1"'),
        (b'variables = ["A[$(reboot)]=1"]', "one variable in capitals"),
        (b'directives = ["-p gpu"]', "one option for each entry"),
        (b'directives = ["--qos=a --exclusive"]', "one option for each entry"),
        (b'note = "a\\nreboot"', "one line of plain text"),
        (b'cores = ["0-7"]', "one for each of the 8 GPUs"),
        (b'cores = ["7-0"]', "write core numbers"),
        (b'account = "abc123"', "--account"),
        (b'base = "lumy"', "Did you mean 'lumi'?"),
        (b"gpus = ", "not valid TOML"),
        (b'note = "\xe9"', "Save it as UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(line, says, jobs, tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes(b'name = "mine"\n\n' + line + b"\n")
    code, text, errors = jobs("--site", path)
    assert (code, text) == (2, "")
    assert str(path) in errors
    assert "line 3" in errors
    assert says in errors


def test_a_name_in_any_script_and_any_locale(tmp_path):
    name = "Zo\u00eb \U0001f469\u200d\U0001f4bb"
    (tmp_path / "mine.toml").write_bytes(f'name = "{name}"'.encode())
    done = coherence("jobs", "--site", tmp_path / "mine.toml", env={"PYTHONIOENCODING": "ascii"})
    assert f"sweep for {name}." in done.stdout


def test_what_is_no_profile(jobs, tmp_path):
    (tmp_path / "empty.toml").touch()
    for site, says in [
        ("fronteir", "Did you mean 'frontier'?"),
        (tmp_path, "Is a directory"),
        (tmp_path / "empty.toml", "sets no key"),
        ("/dev/zero", "over 1 MiB"),
    ]:
        code, text, errors = jobs("--site", site)
        assert (code, text) == (2, "")
        assert says in errors


def test_the_manual_has_every_key_and_a_profile_that_works(script, tmp_path):
    reference = (ROOT / "docs/reference.md").read_text()
    assert [key for key in Profile.__struct_fields__ if f"`{key}`" not in reference] == []
    manual = (ROOT / "docs/upgrade.md").read_text()
    (tmp_path / "mine.toml").write_text(manual.split("```toml")[-1].split("```")[0])
    assert "#SBATCH --partition=dev-g\n" in script("--site", tmp_path / "mine.toml").read_text()
