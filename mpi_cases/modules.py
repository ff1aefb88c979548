"""Stale cached modules. Every code object is loaded from the same host address."""

from coherence import Program, case

CACHES = ["address", "content", "evicting"]


def _one_after_another(p: Program, cache: str, name: int, body: int) -> None:
    stream = p.stream("nonblocking")
    for image in ((0, 0), (name, body)):
        module = p.load_module(*image, cache=cache)
        p.launch(module, stream, write=p.alloc("device", 64))
        p.sync(stream)
        p.unload_module(module)


@case.smoke(cache=["address", "content"])
@case(cache=CACHES)
def cached_module_lacks_kernel(p: Program, cache: str) -> None:
    """A new code object has a freed one's address, so the cached module lacks its kernel.

    hipModuleGetFunction then gives hipErrorNotFound for the stale code object.
    Source: ROCm/xla pull requests 780 (a key by content) and 798 (eviction).
    """
    _one_after_another(p, cache, name=1, body=0)


@case(cache=CACHES)
def cached_module_runs_old_body(p: Program, cache: str) -> None:
    """A stale cached module has a kernel of the same name, so the old code runs with no error.

    Source: the cache of ROCm/xla pull request 780.
    """
    _one_after_another(p, cache, name=0, body=1)


@case(differs=["name", "body"])
def new_image_at_old_address(p: Program, differs: str) -> None:
    """The runtime must not mistake a new code object for a freed one at the same address.

    Source: ROCm/hip pull request 853, where the runtime knew a module's globals by its address.
    """
    _one_after_another(p, "none", name=int(differs == "name"), body=int(differs == "body"))


@case(cleared=[False, True])
def error_survives(p: Program, cleared: bool) -> None:
    """A sticky error that was never fetched is reported after a later call that succeeded.

    Source: ROCm/xla pull request 780.
    """
    p.bad_call(clear=cleared)
    p.memset(p.alloc("device", 64))
    p.check_error()
