"""Writes a test as one C++ file. This package reads the kernels' source and imports no GPU code."""

from coherence.export.plain import PlainReproducer, plain_reproducer
from coherence.export.reproducer import Subject, reproducer

__all__ = ["PlainReproducer", "Subject", "plain_reproducer", "reproducer"]
