"""Finding the variants of the catalogue or of a user's file, and choosing among them."""

import ast
import pkgutil
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from types import ModuleType

from coherence.program.cases import MARK, MAX_VARIANTS, SUITES, Variant, blame, variants_of
from coherence.program.memory import MEMORY
from coherence.program.mistakes import CaseError

CALLS = "calls"


def catalogue() -> list[Variant]:
    package = import_module("mpi_cases")
    names = [each.name for each in pkgutil.iter_modules(package.__path__) if each.name != CALLS]
    return [variant for name in names for variant in _family(name)]


def call_table() -> list[Variant]:
    """Programs of one call each, which are asked only whether that call waits."""
    return _family(CALLS)


def known_since(case: str) -> str:
    """For a case of the catalogue: the version and its source, if any source names one."""
    facts: dict[str, tuple[str, ...]] = import_module("mpi_cases._since").KNOWN_SINCE
    return next((fact for fact, cases in facts.items() if case in cases), "")


def _family(name: str) -> list[Variant]:
    return _variants(import_module(f"mpi_cases.{name}"), name.replace("_", "-"))


def from_files(paths: Sequence[Path]) -> list[Variant]:
    variants = [variant for path in paths for variant in _from_file(path)]
    if len(variants) > MAX_VARIANTS:
        raise CaseError(f"{len(variants):,} variants; the limit is {MAX_VARIANTS:,}")
    for name, count in Counter(variant.id for variant in variants).items():
        if count > 1:
            raise CaseError(f"{count} variants are called {name}; rename a case")
    return variants


def parsed(path: Path) -> ast.Module:
    try:
        tree = ast.parse(path.read_bytes(), str(path))
    except OSError as error:
        raise CaseError(f"cannot read the case file {path}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", None) or 1
        raise CaseError(f"{path}:{line}: not valid Python: {error.args[0]}") from None
    _refuse_redefinitions(tree, path)
    return tree


def _from_file(path: Path) -> list[Variant]:
    tree, module = parsed(path), ModuleType(f"coherence_case_file_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.append(str(path.parent.resolve()))  # for the file's own helpers
    try:
        with redirect_stdout(sys.stderr):
            exec(compile(tree, str(path), "exec"), vars(module))
    except CaseError:
        raise
    except (Exception, SystemExit) as error:
        raise CaseError(f"{blame(error, str(path))}: {type(error).__name__}: {error}") from None
    variants = _variants(module, f"{CALLS}.py" if path.stem == CALLS else path.stem)
    if not variants:
        raise CaseError(f"{path} has no case; put @case() above a function that takes a Program")
    return variants


def _refuse_redefinitions(tree: ast.Module, path: Path) -> None:
    """Python would drop the first case without a word."""
    seen: set[str] = set()
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            if node.name in seen:
                raise CaseError(f"{path}:{node.lineno}: {node.name} is defined twice; rename one")
            if node.decorator_list:
                seen.add(node.name)


def _variants(module: ModuleType, family: str) -> list[Variant]:
    bodies = dict.fromkeys(each for each in vars(module).values() if hasattr(each, MARK))
    return [variant for body in bodies for variant in variants_of(body, family)]


@dataclass(frozen=True)
class Selection:
    keep: Sequence[str] = ()
    exclude: Sequence[str] = ()
    families: Sequence[str] = ()
    suite: str = "default"
    dangerous: bool = False
    api: str = "hip"

    def apply(self, variants: Sequence[Variant]) -> list[Variant]:
        families = sorted({variant.family for variant in variants})
        for family in self.families:
            if family not in families:
                raise CaseError(f"unknown family {family!r}; choose from {', '.join(families)}")
        depths = list(SUITES[: SUITES.index(self.suite) + 1])
        if self.dangerous:
            depths.append("dangerous")
        kin = [v for v in variants if not self.families or v.family in self.families]
        offered = [variant for variant in kin if variant.suite(self.api) in depths]
        wanted = {variant.id for variant in offered if not self.keep}
        for pattern in self.keep:
            found = [v.id for v in offered if _matches(pattern, v)]
            # A whole id or a case's name, as a results file gives them, needs no --suite.
            name = pattern.partition("~")[0]
            found = found or [v.id for v in kin if name in (v.id, v.case) and v.depth in SUITES]
            if not found:
                raise CaseError(f"-k {pattern!r} matches nothing. {_hint(name, variants)}")
            wanted.update(found)
        for pattern in self.exclude:
            # A memory kind is no typo, and one command line should serve all suites and files.
            if pattern not in MEMORY and not any(pattern in variant.id for variant in variants):
                raise CaseError(
                    f"--exclude {pattern!r} matches nothing. {_hint(pattern, variants)}"
                )
        chosen = [
            variant
            for variant in kin
            if variant.id in wanted and not any(pattern in variant.id for pattern in self.exclude)
        ]
        if not offered and not chosen and any(variant.depth == "full" for variant in kin):
            raise CaseError(f"the {self.suite} suite has none of these variants; add --suite full")
        if not chosen:
            raise CaseError("no variant is left to run; loosen --exclude, --family or --suite")
        return chosen


def _matches(pattern: str, variant: Variant) -> bool:
    """A pattern with a `~` is for a twin, whose id begins with its variant's."""
    start, tilde, _ = pattern.partition("~")
    return start + tilde in f"{variant.id}~"


def _hint(pattern: str, variants: Sequence[Variant]) -> str:
    for variant in variants:
        if pattern in variant.id:
            flag = "--dangerous" if variant.depth == "dangerous" else f"--suite {variant.depth}"
            return f"{variant.id} needs {flag}, and is of the family {variant.family}."
    close = get_close_matches(pattern, {variant.case for variant in variants}, n=1)
    return f"Did you mean {close[0]}?" if close else "`coherence list` shows the ids."
