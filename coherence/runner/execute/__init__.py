"""One program bound to real calls: buffers, MPI, libraries, threads and gates."""
