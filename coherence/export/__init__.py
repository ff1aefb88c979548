"""A variant as one C++ file. Imports `program` and `oracle`, and reads the kernels' source."""

from coherence.export.plain import PlainReproducer, plain_reproducer
from coherence.export.reproducer import Subject, reproducer

__all__ = ["PlainReproducer", "Subject", "plain_reproducer", "reproducer"]
