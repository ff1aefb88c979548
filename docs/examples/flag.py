from coherence import Program, case


@case(flag=[False, True])
def early_results(p: Program, flag: bool) -> None:
    """The CPU reads a kernel's results while the kernel still runs."""
    results = p.alloc("pinned", 1024)
    with p.running_kernel(p.stream("nonblocking"), write=results, flag=flag):
        p.host_read(results)
