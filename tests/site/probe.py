"""Prints the stack and the findings of this job, as JSON."""

import argparse
import os
from pathlib import Path

import msgspec

from coherence.gpu import load
from coherence.site import checks, mpi, stack
from coherence.site.checks import placement
from coherence.site.launcher import start_mpi

parser = argparse.ArgumentParser()
parser.add_argument("--sim", action="store_true")
parser.add_argument("--expect")
parser.add_argument("--dev", type=Path)
parser.add_argument("--gpus", help="for each rank, its GPU's address")
parser.add_argument("--odd", help="NAME=VALUE, set on all ranks but the first two")
args = parser.parse_args()

runtime = load("sim") if args.sim else None
world = start_mpi()
if args.odd and world.rank > 1:
    os.environ.update([args.odd.split("=")])
if args.gpus:
    runtime.identity = lambda: ("GPU", "gfx90a", args.gpus.split(",")[world.rank])
if args.dev:
    placement.DEVICES = args.dev
loaded = stack.describe(runtime)
every = world.gather(checks.findings(world, runtime, loaded, args.expect))
if world.rank == 0:
    assert all(theirs == every[0] for theirs in every)
    answer = {
        "stack": loaded,
        "label": stack.default_label(loaded),
        "aware": [api for api in ("hip", "cuda") if mpi.gpu_aware(api)],
    }
    print(msgspec.json.encode(answer | {each.name: each for each in every[0]}).decode())
