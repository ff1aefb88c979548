"""`python -m coherence.run` is `coherence run`."""

import sys

from coherence.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
