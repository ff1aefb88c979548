"""The form in which an environment variable's value is stored and compared."""

import re
from collections.abc import Collection, Mapping
from hashlib import sha256

SECRET = "(secret)"
# Their values choose among a library's own keywords, so they hold nothing private.
KNOWN = re.compile(
    r"(HIP|CUDA)_LAUNCH_BLOCKING|AMD_SERIALIZE_(KERNEL|COPY)|AMD_OCL_WAIT_COMMAND"
    r"|CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM|CUDA_(MODULE_LOADING|DEVICE_ORDER)|HIP_PLATFORM"
    r"|MPICH_(SMP_SINGLE_COPY_MODE|OFI_NIC_POLICY|MAX_THREAD_SAFETY)"
    r"|FI_(PROVIDER|MR_CACHE_MONITOR|CXI_RX_MATCH_MODE|CXI_RDZV_PROTO)"
    r"|UCX_(TLS|RNDV_SCHEME|RNDV_FRAG_MEM_TYPES?|LOG_LEVEL)"
    r"|OMPI_MCA_(pml|btl|mtl|osc|coll|accelerator|smsc|pml_ucx_(tls|devices))"
    r"|OMPI_MCA_btl_(vader|sm)_single_copy_mechanism"
    r"|NCCL_(PROTO|ALGO|NET|DEBUG|(P2P|NET_GDR)_LEVEL)"
)
_NUMBER = r"-?\d{1,20}(\.\d{1,6}){0,2}(-\d{1,4})?([kmgt]i?b?|b|[num]?s)?|0x[\da-f]{1,16}"
_SWITCH = r"y|n|yes|no|on|off|true|false|(en|dis)abled?|auto|try|none|all|inf"
_HARMLESS = re.compile(rf"\s*({_NUMBER}|{_SWITCH})?\s*", re.IGNORECASE | re.ASCII)
_DIGEST = re.compile(r"sha256:[0-9a-f]{8}")
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|PASSPHRASE|_PASS$|CREDENTIAL|AUTH|COOKIE", re.I)
_PASSWORD_IN_URL = re.compile(r"://[^/\s]*@")


def stored_value(name: str, value: str) -> str:
    """A number, a switch or a known variable's value as it is; anything else as a short digest.

    What looks like a secret gets no digest, since guesses could be checked against one.
    """
    if _SECRET_NAME.search(name) or _PASSWORD_IN_URL.search(value):
        return SECRET
    if KNOWN.fullmatch(name) or _HARMLESS.fullmatch(value) or is_digest(value):
        return value
    data = f"{name}={value}".encode(errors="backslashreplace")
    return f"sha256:{sha256(data).hexdigest()[:8]}"


def stored_values(variables: Mapping[str, str], swept: Collection[str]) -> dict[str, str]:
    """Those of a sweep stay in full, since they name its columns."""
    return {
        name: value if name in swept else stored_value(name, value)
        for name, value in variables.items()
    }


def is_digest(value: str) -> bool:
    return bool(_DIGEST.fullmatch(value))


def comparable(name: str, value: str) -> str:
    """One file can hold a value in full, as a sweep's does, where another holds its digest."""
    stored = stored_value(name, value)
    return _EqualToDigest(value, stored) if stored != value and is_digest(stored) else value


class _EqualToDigest(str):
    """Prints as the value, and compares as its digest."""

    digest: str

    def __new__(cls, value: str, digest: str) -> "_EqualToDigest":
        self = super().__new__(cls, value)
        self.digest = digest
        return self

    def __eq__(self, other: object) -> bool:
        return self.digest == getattr(other, "digest", other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.digest)
