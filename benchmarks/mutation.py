"""The mutation score: the default suite on the simulator, once under each quirk.

python benchmarks/mutation.py [QUIRK ...]
"""

import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from ranks import launch

from coherence.gpu.sim.quirks import FAULTY, LEGAL
from coherence.results.read import read


def violations(quirk: str, folder: Path) -> Counter[str]:
    out = folder / f"{quirk}.jsonl"
    command = [*launch(2), "-m", "coherence.run", "--backend", "sim", "--quirk", quirk]
    done = subprocess.run([*command, "--out", out], capture_output=True, text=True)
    if done.returncode not in (0, 1):
        sys.exit(f"{quirk}: exit {done.returncode}\n{done.stdout}{done.stderr}")
    file = read(out)
    cases = [row.case for row in file.results if row.verdict == "violation"]
    return Counter(cases + [row.id.partition("[")[0] for row in file.calls if row.broken])


def main() -> int:
    chosen = sys.argv[1:] or [*FAULTY, *LEGAL]
    caught = set()
    with tempfile.TemporaryDirectory() as folder:
        for quirk in chosen:
            found = violations(quirk, Path(folder))
            caught |= {quirk} if found else set()
            cases = ", ".join(case for case, _ in found.most_common(3))
            kind = "faulty" if quirk in FAULTY else "legal"
            print(f"{kind:6} {quirk:30} {found.total():4} violations  {cases}", flush=True)
    faulty, legal = {*chosen} & {*FAULTY}, {*chosen} & {*LEGAL}
    print(f"caught {len(caught & faulty)} of {len(faulty)} faulty quirks (simulated)")
    print(f"false alarms under {len(caught & legal)} of {len(legal)} legal quirks (simulated)")
    return int(caught != faulty)


if __name__ == "__main__":
    sys.exit(main())
