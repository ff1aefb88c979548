"""A variant as one C++ file. Imports `program` and `oracle`, and reads the kernels' source."""

from coherence.export.reproducer import Subject, reproducer

__all__ = ["Subject", "reproducer"]
