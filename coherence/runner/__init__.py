"""Runs programs on a GPU and real MPI ranks: trials, gates, verdicts, and surviving crashes."""
