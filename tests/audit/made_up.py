"""Audits written out in full, as the analysis would give them."""

from msgspec.structs import replace

from coherence.audit.findings import (
    Audit,
    Coverage,
    Disputed,
    Experiment,
    Finding,
    Frame,
    Gap,
    KernelSite,
    Memory,
    Place,
    Side,
    StreamId,
)
from coherence.audit.output.fixes import fix
from coherence.oracle.contract import contract

NULL = StreamId("null", 0, 0)
ONE, TWO = StreamId("nonblocking", 1, 0), StreamId("nonblocking", 2, 0)
BLOCKING, PER_THREAD = StreamId("blocking", 3, 0), StreamId("per_thread", 0, 0)
ODD = "\"\"\"'''\\\n\r\0\x1b[2J\x9b\u2028\udc80</style><img src=x onerror=alert(1)>{{7*7}}\\N{é\\"


def at(call, line, file="/src/app/halo.cpp"):
    frame = Frame("exchange(Field&, int)", file, line if file else None, "/bin/app", 0x1000 + line)
    main = Frame("main", file and "/src/app/main.cpp", file and 12, "/bin/app", 0x900)
    stack = [frame, main, Frame("", None, None, "/lib/libc.so.6", 0x271CA)]
    return {"call": call, "file": file, "line": frame.line, "frame": frame, "stack": stack}


def side(call, action, mode, line=88, file="/src/app/halo.cpp", **more):
    return Side(**at(call, line, file), action=action, mode=mode, **more)


def kernel(mode="write", stream=TWO, line=85, name="pack(double*, int)", **more):
    more |= {"blocking": False, "kernel": name, "stream": stream, "site": "a1"}
    return side("hipLaunchKernel", "kernel", mode, line, **more)


def isend(line=88, **more):
    return side("MPI_Isend", "send", "read", line, blocking=False, **more)


def cpu(mode="read", line=88):
    return side("CPU", "cpu", mode, line)


def memset(line=85):
    return side("hipMemset", "memset", "write", line, stream=NULL)


def launch(line):
    return Place(**at("hipGraphLaunch", line))


def memory(kind="device", size=4096, offset=256, allocation_size=65536):
    allocation = Place(**at("hipMalloc", 40)) if allocation_size else None
    return Memory(
        kind=kind, size=size, offset=offset, allocation_size=allocation_size, allocation=allocation
    )


def disputed(name, api="hip"):
    rule = contract(api, disputed=True).rules[name]
    return Disputed(rule.name, rule.text, rule.source)


def finding(earlier=None, later=None, doubts=(), **changes):
    made = Finding(
        id="3fa9c1d2",
        certainty="possible" if doubts else "race",
        earlier=earlier or kernel(),
        later=later or isend(),
        memory=memory(),
        ranks=list(range(8)),
        times=800,
        doubts=list(doubts),
        rule=None,
    )
    made = replace(made, **changes)
    return replace(made, fix=fix(made, "hip"))


def possible(outcome=None, certainty="possible", **changes):
    """A kernel that may read what a receive writes, and what --confirm made of that."""
    receive = side("MPI_Irecv", "receive", "write", 70, blocking=False)
    evidence = "rank 1 sent other data at halo.cpp:91" if certainty == "race" else ""
    changes["experiment"] = outcome and Experiment(outcome, 24, evidence)
    return finding(receive, kernel("read"), ["kernel-reads"], certainty=certainty, **changes)


def note(**changes):
    rule = disputed("release-default")
    return finding(doubts=["visibility"], certainty="note", rule=rule, **changes)


def descriptor(**changes):
    setter = side("hipblasLtMatmulDescSetAttribute", "set", "write", 30)
    product = side("hipblasLtMatmul", "kernel", "read", 31, blocking=False, stream=ONE)
    return finding(setter, product, memory=None, **changes)


def site(name, line, samples):
    return KernelSite(**at("hipLaunchKernel", line), kernel=name, launches=8000, samples=samples)


def coverage(**changes):
    whole = Coverage(
        ranks=list(range(8)),
        job_size=8,
        mpi_calls=100,
        calls=48000,
        kernels=[site("pack(double*, int)", 85, 40)],
        allocated_bytes=1 << 20,
        unwatched_bytes=0,
        not_modelled={},
        unseen=[],
        watchpoints=32,
        watchpoints_refused=None,
        forgotten=0,
        incomplete=[],
    )
    return replace(whole, **changes)


def audit(*findings, **changes):
    made = Audit(
        version="0.1.0",
        command=["srun", "-n", "8", "./app", "my input.dat"],
        exit_code=0,
        api="hip",
        contract="hip",
        runtime="real",
        coverage=coverage(),
        findings=list(findings),
    )
    return replace(made, **changes)


def typical():
    """One finding of each common kind, in a run with every kind of gap."""
    reduce = side("MPI_Reduce", "collective", "read", 121)
    copy = side("hipMemcpyAsync", "copy", "read", blocking=False, stream=ONE, other_memory="pinned")
    free = side("hipFreeAsync", "free", "free", 140, blocking=False, stream=ONE)
    gaps = coverage(
        ranks=[0, 1, 2, 3, 8],
        job_size=512,
        kernels=[site("pack(double*, int)", 85, 40), site("void relax<3>(Grid)", 99, 0)],
        unwatched_bytes=4096,
        not_modelled={"hipMemcpy3D": 2, "hipStreamWaitValue32": 70},
        unseen=["libomptarget.so"],
        watchpoints=0,
        watchpoints_refused="Permission denied",
        forgotten=17,
        incomplete=["The trace of rank 3 is cut short."],
    )
    return audit(
        finding(other_earlier=[kernel(line=86)], other_later=[isend(n) for n in range(89, 95)]),
        finding(memset(120), reduce, id="b0", rule=disputed("memset-device")),
        finding(later=copy, id="c0"),
        finding(later=free, id="d0", memory=memory("pool")),
        descriptor(id="e0"),
        possible(id="f0"),
        possible("constant", id="f1"),
        note(id="g0"),
        possible("same", "cleared", id="h0"),
        coverage=gaps,
        runtime="stand-in",
        exit_code=-11,
        gaps=[Gap("module:libomptarget.so", "libomptarget.so reaches the GPU", "read its calls")],
    )


def odd():
    """Every name that comes from the application is as awkward as can be."""
    place = Place(**at(ODD, 1, ODD))
    place.stack.append(Frame(ODD, None, None, ODD, 0))
    earlier = kernel(name=ODD, file=ODD, graph=place)
    later = side(ODD, "collective", "read", file=ODD)
    held = replace(memory(), allocation=place)
    gaps = coverage(
        kernels=[site(ODD, 1, 0)],
        not_modelled={ODD: 1},
        unseen=[ODD],
        watchpoints_refused=ODD,
        incomplete=[ODD],
    )
    return audit(
        finding(earlier, later, id=ODD, memory=held, rule=Disputed(ODD, ODD, ODD)),
        finding(earlier, later, ["varies"], id=ODD, other_later=[earlier]),
        finding(
            earlier, later, id=ODD, memory=memory(ODD), experiment=Experiment("differs", 1, ODD)
        ),
        command=[ODD],
        gaps=[Gap(ODD, ODD, ODD)],
        coverage=gaps,
    )
