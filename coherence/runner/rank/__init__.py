"""What one rank owns: its GPU, streams, allocations, communicators and capabilities."""
