"""Explain and run a case from Python. docs/write-a-test.md has examples."""

from coherence.explanation import Explanation
from coherence.testing.functions import explain, run
from coherence.testing.outcomes import VariantResult

__all__ = ["Explanation", "VariantResult", "explain", "run"]
