"""What the recorder writes: one file for each process."""
