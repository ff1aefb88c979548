"""The contract, the happens-before engine, expected values, controls, fixes and delays."""

from coherence.oracle.analysis import Analysis, analyse
from coherence.oracle.conflicts import Conflict
from coherence.oracle.contract import APIS
from coherence.oracle.controls import Control, controls
from coherence.oracle.fixes import Fix, fix
from coherence.oracle.observers import lost_values, observers
from coherence.oracle.tags import Tags
from coherence.oracle.values import Check, Origin, Term, Value, right_values

__all__ = [
    "APIS", "Analysis", "Check", "Conflict", "Control", "Fix", "Origin", "Tags",
    "Term", "Value",
    "analyse", "controls", "fix", "lost_values", "observers", "right_values",
]  # fmt: skip
