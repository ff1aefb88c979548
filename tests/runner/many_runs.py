"""many_runs.py JSON: several commands in one process, which saves each its imports."""

import json
import sys

from coherence.cli import main
from coherence.site.launcher import launcher_rank

codes = [main(words) for words in json.loads(sys.argv[1])]
if launcher_rank() == 0:
    print(json.dumps(codes))
