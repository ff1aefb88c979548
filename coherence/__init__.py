"""Forces CPU, GPU and MPI races, and reports what each runtime version does with them."""

__version__ = "0.1.0"
