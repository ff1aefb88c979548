"""The trace files that the recorder writes, one for each process."""
