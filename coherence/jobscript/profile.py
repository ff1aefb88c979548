"""Site profiles: what a job script must know about one machine, read from TOML."""

import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from msgspec import Meta, Struct, field

from coherence.errors import InputError

_PACKAGE = Path(__file__).parent.parent
# Inside the package in a wheel; beside it in a checkout.
JOBS = _PACKAGE / "jobs" if (_PACKAGE / "jobs" / "sites").is_dir() else _PACKAGE.parent / "jobs"
MAX_BYTES = 1 << 20
CRAY_MPI = "{cray-mpi}"  # in `modules`: a PrgEnv and its cray-mpich, chosen when the job runs
CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")  # could end a script's comment

Backend = Literal["hip", "cuda", "sim"]
Capability = Literal["host-access", "device-mpi", "multi-gpu"]


class BadSetting(Exception):
    """Not a ValueError, which msgspec would turn into bare text."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"`{key}` {problem}")
        self.key = key


class Profile(Struct, frozen=True, kw_only=True):
    """docs/reference.md explains each key."""

    name: str
    note: str = ""
    scheduler: Literal["slurm", "flux"] = "slurm"
    backend: Backend = "hip"
    gpus: Annotated[int, Meta(ge=1, le=256)] = 8
    require: list[Capability] = field(default_factory=lambda: ["device-mpi"])
    account: str = "{account}"
    max_minutes: Annotated[int, Meta(ge=1)] | None = None
    directives: list[str] = []
    launch: list[str] = []
    one_gpu: list[str] = []
    all_gpus: list[str] = []
    visible: Literal["", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"] = ""
    cores: list[str] = []
    cray: bool = False
    before_modules: list[str] = []
    modules: list[str] = []
    after_modules: list[str] = []
    variables: list[str] = []
    container: list[str] = []

    def __post_init__(self) -> None:
        for key, value in msgspec.structs.asdict(self).items():
            for text in value if isinstance(value, list) else [value]:
                if isinstance(text, str) and (problem := _fault(key, text)):
                    raise BadSetting(key, f"has {text!r}: {problem}")
        if len(self.container) == 1 and " " in self.container[0]:
            raise BadSetting(
                "container", 'needs an entry for each word: ["apptainer", "exec", ...]'
            )
        if self.cores and self.scheduler != "slurm":
            raise BadSetting("cores", "works only with Slurm; put Flux's binding in `launch`")
        if self.cores and len(self.cores) != self.gpus:
            raise BadSetting(
                "cores", f"has {len(self.cores)} entries; give one for each of the {self.gpus} GPUs"
            )


def core_mask(cores: str) -> int:
    """The bits of a list such as "1-7,65-71"; 0 if it is malformed."""
    mask = 0
    for part in cores.split(","):
        if not (match := re.fullmatch(r" *([0-9]{1,4})(?: *- *([0-9]{1,4}))? *", part)):
            return 0
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            return 0
        mask |= (2 << last) - (1 << first)
    return mask


def _fault(key: str, text: str) -> str:
    if CONTROL.search(text):
        return "write one line of plain text"
    if "\N{NO-BREAK SPACE}" in text and key not in ("name", "note"):
        return "a shell does not split words at a no-break space; type a plain one"
    if key == "cores" and not core_mask(text):
        return 'write core numbers, as in "1-7" or "1,3"'
    if key in ("directives", "launch", "one_gpu", "all_gpus") and not re.fullmatch(
        r"--[\w-]+(=((?! -)[^\\])+)?|-\w[^\s\\]*", text
    ):
        return 'write one option for each entry, as in "--partition=gpu"'
    if key == "variables" and not re.fullmatch(r"[A-Z]\w*=(\S(.*\S)?)?", text, re.ASCII):
        return 'write one variable in capitals for each entry, as in "HSA_XNACK=1"'
    if key == "modules" and CRAY_MPI in text:
        return "" if text == CRAY_MPI else f"give {CRAY_MPI} an entry of its own"
    if key == "modules" and not re.fullmatch(r"([^\s{}]|\{version\}|\{cpe\})+", text):
        return "write one module for each entry; {version} and {cpe} are filled in"
    if key == "container" and not re.fullmatch(r"([^{}]|\{(version|cpe|out)\})+", text):
        return "write one word for each entry; {version}, {cpe} and {out} are filled in"
    if key == "account" and not re.fullmatch(r"[^{}\\]*\{account\}[^{}\\]*", text):
        return 'write a pattern such as "{account}-gpu", and give the account with --account'
    return ""


def sites() -> list[str]:
    return sorted(path.stem for path in (JOBS / "sites").glob("*.toml"))


def load(site: str) -> Profile:
    """A shipped profile by its name, or a user's by its path."""
    path = _shipped(site) or Path(site)
    text = _read(path)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}.\n"
            'Write key = "value" lines, with straight quotes, plain spaces and no ``` fence (check '
            "text pasted from a web page), and save it as UTF-8 with LF or CRLF line ends. "
            f"There are examples in {JOBS / 'sites'}."
        ) from None
    if not table:
        raise InputError(f"{path} sets no key. Start from a profile in {JOBS / 'sites'}.")

    def place(key: str) -> str:
        found = re.search(rf"^[ \t\[\"']*{re.escape(key)}[ \t\"']*[=\].]", text, re.MULTILINE)
        line = found and text.count("\n", 0, found.start()) + 1
        return f"{path}, line {line}" if line else str(path)

    keys = ["base", *Profile.__struct_fields__]
    for key in table:
        if key not in keys:
            raise InputError(f"{place(key)}: unknown key {key!r}. {_hint(key, keys, 'keys')}")
    inherited: dict[str, Any] = {}
    if "base" in table:
        base = str(table.pop("base"))
        if not _shipped(base):
            raise InputError(f"{place('base')}: no site {base!r}. {_hint(base, sites(), 'sites')}")
        inherited = msgspec.structs.asdict(load(base))
    settings: dict[str, Any] = inherited | {"name": path.stem}
    for key, value in table.items():
        kind = Profile.__annotations__[key]
        try:
            settings[key] = msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            problem = str(error).partition(" - at `$")[0]  # msgspec's JSON path is no use in TOML
            raise InputError(f"{place(key)}: `{key}`: {problem}{_choices(kind)}.") from None
    try:
        return Profile(**settings)
    except BadSetting as error:
        raise InputError(f"{place(error.key)}: {error}.") from None


def _choices(kind: object) -> str:
    if get_origin(kind) is list:
        (kind,) = get_args(kind)
    if get_origin(kind) is not Literal:
        return ""
    return "; choose from " + ", ".join(repr(choice) for choice in get_args(kind) if choice)


def _shipped(site: str) -> Path | None:
    name = site.strip().lower()
    return JOBS / "sites" / f"{name}.toml" if name in sites() else None


def _hint(word: str, known: list[str], plural: str) -> str:
    close = get_close_matches(word.lower(), known, n=1)
    guess = f"Did you mean {close[0]!r}? " if close else ""
    return f"{guess}The {plural} are: {', '.join(known)}."


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        hint = _hint(path.stem, sites(), "sites")
        raise InputError(f"{str(path)!r} is neither a site nor a file. {hint}") from None
    except OSError as error:
        raise InputError(f"cannot read the profile {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over 1 MiB, too large to be a site profile.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text. Save it as UTF-8.") from None
