"""Random programs: drawing, shrinking and writing them out. Imports `program` and `oracle`."""

from coherence.fuzz.calls import case_file, replay
from coherence.fuzz.choosing import STEPS, drawn, named, plain_id, variants
from coherence.fuzz.shrinking import shrink

__all__ = ["STEPS", "case_file", "drawn", "named", "plain_id", "replay", "shrink", "variants"]
