"""`coherence export`: a variant as one C++ file, on standard output. Needs no GPU and no MPI."""

import argparse
import sys

from coherence.cli import options
from coherence.export import Subject, plain_reproducer, reproducer


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a variant, a twin such as ID~fix, or a call")
    parser.add_argument(
        "--plain", action="store_true", help="only the steps, once, and one check; no gate"
    )
    options.add_cases(parser)
    options.add_api(parser)
    parser.epilog = "The file's first lines say how to build it and run it."


def main(args: argparse.Namespace) -> int:
    entry = options.find(args)
    subject = Subject(entry.id, entry.listing, entry.doc, entry.source, entry.relied_on)
    text = plain_reproducer(subject, args.api).text if args.plain else reproducer(subject, args.api)
    sys.stdout.buffer.write(text.encode())  # UTF-8 in any locale
    sys.stdout.flush()
    return 0
