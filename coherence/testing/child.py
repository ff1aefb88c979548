"""`python -m coherence.testing.child FOLDER`: one launch of a run, so that a crash ends only it."""

import pickle
import sys
from pathlib import Path

from rich.console import Console

from coherence.errors import Exit, Refusal
from coherence.runner.job.session import Session


def main(folder: Path) -> None:
    options = pickle.loads((folder / "options").read_bytes())

    class Child(Session):
        def warn(self, warning: str) -> None:
            with (folder / "warnings").open("a", errors="replace") as warnings:
                print(f"coherence: warning: {warning}", file=warnings)

    try:
        Child(options, Console()).run(lambda _: Exit.OK)
    except Refusal as refusal:
        (folder / "refusal").write_bytes(pickle.dumps(refusal))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
