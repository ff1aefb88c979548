"""Every function that the recorder wraps. `wrappers.py` turns the rows into C++."""

from coherence.audit.recorder.table import driver, libraries, mpi, not_modelled, runtime

ROWS = (*runtime.ROWS, *driver.ROWS, *libraries.ROWS, *mpi.ROWS, *not_modelled.ROWS)
