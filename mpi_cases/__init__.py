"""The catalogue: one file for each hazard family."""

# Rows that have left the default suite. Against a stored baseline their absence is neutral.
WITHDRAWN = {
    f"freed_under_isend[wait={wait}]": "MPI can crash on pool memory from ROCm 7.0"
    for wait in ("late", "first")
} | {
    f"each_wait[producer=memset_2d,size=64,sync={sync}]": "each_wait_on_device tests these waits"
    for sync in ("none", "stream", "device", "event", "poll_event", "poll_stream", "wait_event")
}
