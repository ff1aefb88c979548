"""Binds one program to real calls: buffers, MPI, libraries, threads and delays."""
