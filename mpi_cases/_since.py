"""Since which version a behaviour is known, and the cases that show it.

An entry needs a source that names the version. The hazard pages repeat each, word for word.
"""

KNOWN_SINCE = {
    "ROCm 5.4.0, from which hipMemset of device memory can return before it has run (ROCm/clr "
    "commit 0444d20e0). ROCm/hip issue 3869 noticed it around 5.5.1.": (
        "memset_then_read",
        "memset_erases_sum",
        "memset_then",
        "memset_against_stream",
        "memset_by_size",
        "call_memset",
    ),
    "ROCm 5.6, from which a hipMemcpy within one GPU returns before it is done (ROCm/clr's source "
    "at 5.6.0; mfem/mfem pull request 4919 cites the release notes of 5.6.1).": (
        "device_copy_then",
        "call_memcpy",
    ),
    "ROCm 5.7.1 and earlier, as a fault under OpenMP offload. It was still seen on 6.0.2, and AMD "
    "reports it fixed in 6.3 (ROCm/ROCm issue 2616).": ("copy_overtakes_kernel",),
    "ROCm 6.4 and earlier, in which a wait for an IPC event returns at once. It was seen with HIP "
    "6.3.3 and 6.4.3 on AMD's emulator, and ROCm/clr commit 1cdfbfd27 fixes it.": (
        "ipc_handle",
        "ipc_event_recorded_again",
    ),
    "ROCm 7.0, from which hipFree does not wait for the users of hipMallocAsync memory (HIP docs, "
    "HIP API 7.0 changes).": ("plain_free_of_pool", "call_free"),
    "ROCm 7.0, from which a successful call does not clear the error that hipGetLastError returns "
    "(HIP docs, HIP API 7.0 changes).": ("error_survives",),
}
