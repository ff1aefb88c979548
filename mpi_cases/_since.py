"""Since which version a behaviour is known, and the cases that show it.

An entry needs a source that names the version. Bugs are in results/vendor_bugs.toml.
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
    "ROCm 7.0, from which hipFree does not wait for the users of hipMallocAsync memory (HIP docs, "
    "HIP API 7.0 changes).": ("plain_free_of_pool", "call_free"),
    "ROCm 7.0, from which a successful call does not clear the error that hipGetLastError returns "
    "(HIP docs, HIP API 7.0 changes).": ("error_survives",),
}
