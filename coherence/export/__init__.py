"""A variant as one C++ file. It reads the kernels' source, and imports no GPU code."""

from coherence.export.plain import PlainReproducer, plain_reproducer
from coherence.export.reproducer import Subject, reproducer

__all__ = ["PlainReproducer", "Subject", "plain_reproducer", "reproducer"]
