"""Forces CPU, GPU and MPI races, and reports what each runtime version does with them.

These names write a case. `coherence.testing` explains and runs one.
"""

from coherence.program import CaseError, Event, Program, Request, Span, Stream, case

__all__ = ["CaseError", "Event", "Program", "Request", "Span", "Stream", "case"]
__version__ = "0.3.0"
