"""The stored format: write, read, compare."""
