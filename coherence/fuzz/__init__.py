"""Random programs: drawing, shrinking and writing them out. Imports `program` and `oracle`."""

from coherence.fuzz.calls import case_file, replay
from coherence.fuzz.choosing import drawn, named, plain_id, random_tests
from coherence.fuzz.shrinking import shrink
from coherence.fuzz.suite import suite_tests

__all__ = [
    "case_file",
    "drawn",
    "named",
    "plain_id",
    "random_tests",
    "replay",
    "shrink",
    "suite_tests",
]
