"""Time and peak memory of `coherence report` on made-up results, which are then deleted.

python benchmarks/report.py [--columns 20,200] [--rows 2000] [--format html]
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from coherence.results import schema
from coherence.results.write import Journal

FAMILIES = ["memset", "streams", "lifetimes", "modules", "multi-gpu", "caches", "mpi-paths"]
HOSTS = [f"node{number:04}" for number in range(4)]
SIZES = [64 * 4**step for step in range(8)]


def result(row: int, age: float, chance: random.Random) -> schema.Result:
    """One case in ten changes at some version, and one row in fifty flickers throughout."""
    number, size = row // len(SIZES), SIZES[row % len(SIZES)]
    ordered = number % 2 == 1
    verdict: schema.Verdict = "pass" if ordered else "exposed"
    gated, natural = 160, chance.randrange(size % 7 * 200 + 1)
    if number % 10 == 0 and age < random.Random(number).random():
        verdict = "masked"
    elif row % 25 == 0 and not ordered:
        verdict, gated, natural = chance.choice(["exposed", "unseen"]), 0, 2
    wrong = verdict == "exposed"
    tally = schema.Tally(160, gated * wrong)
    evidence = schema.Evidence(
        rank=chance.randrange(8),
        host=chance.choice(HOSTS),
        where="buf0",
        expected=f"{chance.getrandbits(32):#x}",
        found=f"{chance.getrandbits(32):#x}",
        text=f"bytes 0-{size - 1} still hold the initial fill; step 1, memset, had not run",
    )
    text = f"step 1 writes buf0[0:{size}], and step 3 reads it"
    return schema.Result(
        id=f"case_{number}[memory=device,size={size}]",
        case=f"case_{number}",
        hash=f"{row:016x}",
        ordered=ordered,
        verdict=verdict,
        gated=tally,
        natural=schema.Tally(1600, natural * wrong),
        family=FAMILIES[number % len(FAMILIES)],
        doc=f"Made-up case {number}, whose description is as long as those in the catalogue.",
        params={"memory": "device", "size": str(size)},
        setup=[f"buf0 = alloc(device, {size})", "stream0 = stream(nonblocking)"],
        steps=["memset(buf0, stream0)", "sync(stream0)", "send(buf0)"],
        conflicts=[
            schema.ConflictResult(first=1, second=3, text=text, ordered=ordered, gated=tally)
        ],
        advice="" if ordered else "Synchronize stream0 before step 3.",
        evidence=evidence if wrong else None,
        made=list(range(8)) * wrong,
        saw=list(range(8)) * wrong,
        hosts=HOSTS * wrong,
        shares={verdict: schema.Share(8, HOSTS)},
        seconds=chance.random(),
    )


def write(folder: Path, columns: int, rows: int) -> None:
    chance = random.Random(0)
    for column in range(columns):
        stack = schema.Stack(runtime="simulator")
        label = f"made-up 1.{column}"
        run = schema.Run(backend="sim", simulated=True, ranks=8, label=label, stack=stack)
        journal = Journal.create(folder / f"{column}.jsonl", run)
        for row in range(rows):
            line = result(row, column / columns, chance)
            journal.write(schema.Start(line.id))
            journal.write(line)
        journal.write(schema.End())
        journal.close()


def measure(folder: Path, format: str) -> tuple[float, float, float, float]:
    """Seconds by the clock and of CPU, peak MB, and the report's MB."""
    out = folder / "report.out"
    command = [sys.executable, "-m", "coherence", "report", str(folder), "--format", format]
    began = time.perf_counter()
    with out.open("wb") as stream:
        child = subprocess.Popen(command, stdout=stream)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("The report failed.")
    seconds, cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    return seconds, cpu, usage.ru_maxrss * 1024 / 1e6, out.stat().st_size / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--columns", default="20,200")
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--format", default="html")
    args = parser.parse_args()
    print("columns  rows  seconds  CPU seconds  peak MB  report MB")
    for columns in map(int, args.columns.split(",")):
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), columns, args.rows)
            seconds, cpu, peak, size = measure(Path(folder), args.format)
        print(f"{columns:7} {args.rows:5} {seconds:8.2f} {cpu:12.2f} {peak:8.0f} {size:10.1f}")


if __name__ == "__main__":
    main()
