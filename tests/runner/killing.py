"""killing.py RANK SIGNAL LINES CALLS run ...: the command, with one rank struck on the way.

The signal comes that many function calls after the results file has grown by that many lines.
"""

import inspect
import os
import sys
from pathlib import Path

from coherence.cli import main
from coherence.runner.job.loop import Loop
from coherence.site.launcher import launcher_rank

(victim, number, lines, calls), words = map(int, sys.argv[1:5]), sys.argv[5:]
out = Path(words[words.index("--out") + 1])


def count():
    return out.read_bytes().count(b"\n") if out.exists() else 0


def watch(frame, event, argument):
    global calls, size, due
    if not due and size != (size := out.stat().st_size):
        due = count() >= wanted
    # Python discards an interrupt that is raised while it finalizes a generator or an object.
    ours = frame.f_globals.get("__name__", "").startswith("coherence.")
    safe = ours and not frame.f_code.co_flags & inspect.CO_GENERATOR
    if due and (calls := calls - 1) < 0 and safe:
        os.kill(os.getpid(), number)


def watched(*arguments, run=Loop.run):
    sys.setprofile(watch)
    run(*arguments)


wanted, size, due = count() + lines, 0, False
if launcher_rank() == victim:
    Loop.run = watched
sys.exit(main(words))
