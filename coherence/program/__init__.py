"""Programs as data: steps, the builder, `@case`, and loading. Imports nothing else of ours."""

from coherence.program.builder import Program
from coherence.program.cases import Test, case
from coherence.program.handles import Buffer, Event, Request, Span, Stream
from coherence.program.listing import Listing
from coherence.program.mistakes import CaseError

__all__ = [
    "Buffer",
    "CaseError",
    "Event",
    "Listing",
    "Program",
    "Request",
    "Span",
    "Stream",
    "Test",
    "case",
]
