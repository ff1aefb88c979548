"""Do the C++ reproducers compile, and do they come to the kit's verdicts?

python benchmarks/reproducers.py compile --api hip     # every variant and twin; needs no GPU
python benchmarks/reproducers.py compare --api cuda    # a sample of each family, on a GPU
"""

import argparse
import ctypes
import json
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby, zip_longest
from pathlib import Path

from coherence.errors import InputError
from coherence.export import Subject, reproducer
from coherence.gpu.native import mapped
from coherence.oracle import analyse
from coherence.oracle.plan import plan
from coherence.program.loading import call_table, catalogue, from_files

BATCH = 150
END_OF_KERNELS = "typedef unsigned char* Bytes;"
START_OF_KERNELS = re.compile(r"^(?=typedef |__device__ inline )", re.M)
# Not part of every toolkit.
HEADERS = {"hipblaslt/hipblaslt.h", "cublasLt.h", "nvrtc.h", "rccl/rccl.h", "nccl.h"}
ARCH = {"hip": "hipcc --offload-arch=gfx90a", "cuda": "nvcc -x cu -arch=sm_90"}
RARE = 0.02


def exported(entry, api):
    relied_on = getattr(entry, "relied_on", ())  # a variant alone has no other that rests on it
    with suppress(InputError):
        subject = Subject(entry.id, entry.listing, entry.doc, entry.source, relied_on)
        return reproducer(subject, api)


def environment(args, folder):
    """Finds MPI, and NVIDIA's libraries where they come from wheels with no unversioned names."""
    launcher = shutil.which(shlex.split(args.mpiexec)[0]) or "/usr/bin/mpiexec"
    mpi = args.mpi_home or Path(launcher).parents[1]
    homes = [mpi, *(home for path in sys.path for home in Path(path).glob("nvidia/*"))]
    wanted = [f"lib/lib{name}.so.*" for name in ("mpi", "cublasLt", "nvrtc", "nccl")]
    libraries = [each for home in homes for pattern in wanted for each in home.glob(pattern)]
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        libraries += map(Path, mapped("libcuda.so"))
    for library in libraries:
        with suppress(FileExistsError):
            (folder / f"{library.name.partition('.so')[0]}.so").symlink_to(library.absolute())
    paths = {
        "CPATH": [home / "include" for home in homes[1:]],
        "LIBRARY_PATH": [folder],
        "LD_LIBRARY_PATH": [home / "lib" for home in homes],
    }
    joined = {
        name: ":".join(filter(None, [os.environ.get(name), *map(str, more)]))
        for name, more in paths.items()
    }
    return os.environ | joined | {"MPI_HOME": str(mpi.absolute())}


def shell(command, folder, env, timeout=None):
    """On a time-out, `timeout` ends the command and gives 124."""
    words = [*(["timeout", "-k5", str(timeout)] if timeout else []), "bash", "-c", command]
    return subprocess.run(
        words, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


def forms(listing):
    """Its kinds of step, with their calls and the kinds of argument that those take."""
    return {
        (type(step), step.in_graph, step.call.function, *map(type, step.call.arguments))
        for step in listing.steps
    }


def one_of_each_step(entries):
    known, chosen = set(), []
    for entry in sorted(entries, key=lambda each: -len(forms(each.listing))):
        if new := forms(entry.listing) - known:
            known |= new
            chosen.append(entry)
    return chosen


def compile_all(args, variants, folder, env):
    """Files with the same includes share a compiler run, each in a namespace."""
    entries = plan(variants, args.api)
    entries = one_of_each_step(entries) if args.sample else entries
    groups = defaultdict(lambda: defaultdict(list))
    refused = 0
    for entry in entries:
        if source := exported(entry, args.api):
            head, mark, body = source[source.index("\n#include") :].partition(END_OF_KERNELS)
            includes, kernels = START_OF_KERNELS.split(head, maxsplit=1)
            groups[includes][kernels, mark + body].append(entry.id)
        else:
            refused += 1

    def lacks(header):
        (folder / "probe.cpp").write_text(f"#include <{header}>\n")
        return shell(f"{ARCH[args.api]} {args.flags} -M probe.cpp", folder, env).returncode

    missing = [h for h in sorted(HEADERS) if any(f"<{h}>" in head for head in groups) and lacks(h)]
    batches, left_out = [], 0
    for head, bodies in groups.items():
        if any(f"<{header}>" in head for header in missing):
            left_out += sum(map(len, bodies.values()))
            continue
        every = sorted(bodies.items())
        batches += [(head, every[n : n + BATCH]) for n in range(0, len(every), BATCH)]

    def build(number, batch):
        head, bodies = batch
        parts = []
        for k, (kernels, users) in enumerate(groupby(bodies, lambda each: each[0][0])):
            own = (f"namespace n{n} {{\n{body}}}\n" for n, ((_, body), _) in enumerate(users))
            parts.append(f"namespace k{k} {{\n{kernels}{''.join(own)}}}\n")
        (folder / f"{number}.cpp").write_text(head + "".join(parts))
        options = f'-std=c++17 -O0 -I"$MPI_HOME/include" {args.flags} -c {number}.cpp'
        done = shell(f"{ARCH[args.api]} {options} -o {number}.o", folder, env)
        if done.returncode or done.stderr:
            print(f"In the batch of {bodies[0][1][0]}:\n{done.stderr[:3000]}", flush=True)
        return 0 if done.returncode else sum(len(ids) for _, ids in bodies)

    with ThreadPoolExecutor(args.jobs) as pool:
        built = sum(pool.map(build, range(len(batches)), batches))
    failed = len(entries) - refused - left_out - built
    print(f"{built} compiled in {len(batches)} runs of {ARCH[args.api]}; {failed} did not")
    if refused:
        print(f"{refused} need what {args.api.upper()} does not have")
    if left_out:
        print(f"{left_out} were left out for want of {', '.join(missing)}")
    return bool(failed or not built)


def candidates(args, variants):
    """For each family, racy and ordered variants by turns. Never managed memory."""
    kinds = defaultdict(lambda: ([], []))
    usable = [v for v in variants if v.depth != "dangerous" and (not args.k or args.k in v.id)]
    random.Random(args.seed).shuffle(usable)
    for variant in usable:
        managed = any(buffer.memory == "managed" for buffer in variant.listing.all_buffers)
        if not managed and min(map(len, kinds[variant.family])) < 2 * args.each:
            ordered = analyse(variant.listing, args.api).ordered
            if len(kinds[variant.family][ordered]) < 2 * args.each and exported(variant, args.api):
                kinds[variant.family][ordered].append(variant)
    return [v for both in kinds.values() for pair in zip_longest(*both) for v in pair if v]


def kit_results(args, variants, folder, env):
    out = folder / "kit.jsonl"
    words = [sys.executable, "-m", "coherence", "run", "--backend", args.backend or args.api]
    words += ["--suite", "full", "--exclude", "managed", "--trials", "5", "--out", str(out)]
    words += [word for path in args.cases for word in ("--cases", str(path.absolute()))]
    words += [word for variant in variants for word in ("-k", variant.id)]
    done = shell(f"{args.mpiexec} -n 2 {shlex.join(words)} {args.kit_flags}", Path.cwd(), env)
    if not out.exists() or '"type":"end"' not in out.read_text():
        sys.exit(f"the kit did not finish:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return out


def agreement(kit, code, counts):
    """Says "same"; "rare" if one alone saw a race that neither could force; else "DIFFERENT"."""
    verdict = kit.get("verdict") or kit["behaviour"]
    if not counts:
        return "same" if (verdict, code) == ("skipped", 3) else "DIFFERENT"
    waited = 2 * counts["gated_ran_out"] + counts["gated_discarded"] > counts["gated_trials"]
    never_reused = code == 3 and "address out again" in kit.get("reason", "")
    same = {
        "exposed": code == 1,
        "violation": code == 1,
        "pass": code == 0,
        "inconclusive": code == 0 or never_reused,
        "unseen": code == 0 or never_reused,
        "masked": code == 0 and waited,
        "waits": code == 0 and waited,
        "returns early": code == 0 and not waited,
    }
    if same.get(verdict):
        return "same"
    if verdict not in ("exposed", "unseen") or code > 1:
        return "DIFFERENT"
    wrong = kit["gated"]["wrong"] + kit["natural"]["wrong"]
    trials = kit["gated"]["trials"] + kit["natural"]["trials"]
    if code == 1:
        wrong = counts["gated_wrong"] + counts["natural_wrong"]
        trials = counts["gated_trials"] + counts["natural_trials"]
    forced = counts["gated_wrong"] if code == 1 else kit["gated"]["wrong"]
    return "rare" if not forced and wrong <= RARE * trials else "DIFFERENT"


def by_hash(path):
    lines = map(json.loads, path.read_text().splitlines())
    return {line["hash"]: line for line in lines if line["type"] in ("result", "call")}


def compare(args, variants, folder, env):
    results = by_hash(args.results) if args.results else {}
    if args.results:  # before the draw, or a family's whole sample could be of a deeper suite
        variants = [variant for variant in variants if variant.listing.hash in results]
    variants = candidates(args, variants)
    if not variants:
        sys.exit("no variant is left to compare; loosen -k")
    results = results or by_hash(kit_results(args, variants, folder, env))
    families = defaultdict(lambda: ([], []))
    for variant in variants:
        if kit := results.get(variant.listing.hash):
            skipped = "skipped" in (kit.get("verdict"), kit.get("behaviour"))
            families[variant.family][skipped].append(variant)
    # One that the kit skipped shows that its reproducer declines too.
    chosen = [v for ran, skipped in families.values() for v in (*ran[: args.each], *skipped[:1])]

    def build(number, variant):
        source, home = exported(variant, args.api), folder / str(number)
        home.mkdir()
        (home / "repro.cpp").write_text(source)
        line = re.findall(r"^// Build: (.*)", source, re.M)[-1]
        return shell(f"{line} {args.flags}", home, env)

    with ThreadPoolExecutor(args.jobs) as pool:
        builds = list(pool.map(build, range(len(chosen)), chosen))
    row = "{:9} {:13} {:>4} {:>9} {:>7} {:>10} {:>9}  {}".format
    print(row("", "kit", "exit", "gated", "ran out", "natural", "trials/s", "family: variant"))
    tally = defaultdict(int)
    for number, (variant, done) in enumerate(zip(chosen, builds, strict=True)):
        code, counts, kit = "c++", None, results[variant.listing.hash]
        if not done.returncode:
            launcher = f"{args.mpiexec} -n 2 " * variant.listing.uses_mpi
            done = shell(f"exec {launcher}./repro {args.trials}", folder / str(number), env, 60)
            code, last = done.returncode, re.findall(r"^\{.*\}$", done.stdout, re.M)
            counts = json.loads(last[-1]) if last else None
        outcome = agreement(kit, code, counts)
        tally[outcome] += 1
        figures = "{gated_wrong}/{gated_trials} {gated_ran_out} {natural_wrong}/{natural_trials} "
        cells = (figures + "{natural_per_second:.0f}").format(**counts) if counts else "- - - -"
        verdict, name = kit.get("verdict") or kit["behaviour"], f"{variant.family}: {variant.id}"
        print(row(outcome, verdict, code, *cells.split(), name), flush=True)
        if outcome == "DIFFERENT":
            print(f"    kit: {kit.get('reason')}\n    C++: {done.stderr.strip()[:600]}")
    print(", ".join(f"{count} {outcome.lower()}" for outcome, count in tally.items()))
    return bool(tally["DIFFERENT"] or not chosen)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("mode", choices=["compile", "compare"])
    add("--api", choices=["hip", "cuda"], required=True)
    add("--cases", type=Path, action="append", default=[], help="instead of the catalogue")
    add("--jobs", type=int, default=os.cpu_count(), help="compilers at a time")
    add("--flags", default="", help="more for the compiler; write --flags='-I...'")
    add("--mpiexec", default="mpiexec", help="the launcher with its options, less -n")
    add("--mpi-home", type=Path, help="holds include/mpi.h and lib/ (default: the launcher's)")
    add("--sample", action="store_true", help="compile: only one for each form of step")
    add("--each", type=int, default=4, help="compare: how many from each family")
    add("-k", help="compare: only ids that contain this")
    add("--seed", type=int, default=0, help="compare: which sample")
    add("--trials", default="5 200 30", help="compare: each reproducer's arguments")
    add("--backend", help="compare: the kit's, if not the same as --api")
    add("--kit-flags", default="", help="compare: more for `coherence run`")
    add("--results", type=Path, help="compare: a run of the kit on 2 ranks, instead of a new one")
    args = parser.parse_args()
    variants = from_files(args.cases) if args.cases else [*catalogue(), *call_table()]
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as name:
        work = compile_all if args.mode == "compile" else compare
        failed = work(args, variants, Path(name), environment(args, Path(name)))
    print(f"{time.perf_counter() - start:.0f} s")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
