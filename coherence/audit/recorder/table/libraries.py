"""The calls of RCCL and NCCL, and of hipBLASLt and cuBLASLt."""

from coherence.audit.recorder.table.rows import Row, library

ON = "Word comm, Stream stream"
BUFFERS = "Word src, Word dst, size_t count, int type"
EACH, ALL = "count", "count * it.ranks"


def _rccl(names: str, parameters: str, reads: str, writes: str) -> Row:
    """`reads` and `writes` count elements."""
    lines = ["Rccl it(call, comm, type);"]
    if reads:
        lines.append(f"it.reads({'src' if 'src' in parameters else 'buffer'}, {reads});")
    if writes:
        lines.append(f"it.writes({'dst' if 'dst' in parameters else 'buffer'}, {writes});")
    after = " ".join([*lines, "it.queued(stream);"])
    before = "before_rccl_work(call, stream);"
    return Row(library(names), f"{parameters}, {ON}", before, after, family="LIBRARY")


def _at_root(count: str) -> str:
    return f"it.rank == root ? {count} : 0"


def _group_end(name: str, parameters: str, if_outermost: str) -> Row:
    before = f"if (call.thread->rccl_groups == 1) {if_outermost}(call);"
    always = "after_rccl_group_end(call);"
    return Row(library(name), parameters, before, always=always, family="LIBRARY")


def _blaslt(name: str, parameters: str, before: str = "", after: str = "", always: str = "") -> Row:
    names = library(f"hipblasLt{name} cublasLt{name}")
    return Row(names, parameters, before, after, always, family="LIBRARY")


def _descriptor(what: str, handle: str = "descriptor") -> str:
    return f'call.record("descriptor", call.site().number, "{what}", {handle});'


ONE_BUFFER = "Word buffer, size_t count, int type"
ROWS = (
    _rccl("ncclAllReduce", f"{BUFFERS}, int op", EACH, EACH),
    _rccl("ncclReduce", f"{BUFFERS}, int op, int root", EACH, _at_root(EACH)),
    _rccl("ncclReduceScatter", f"{BUFFERS}, int op", ALL, EACH),
    _rccl("ncclAllGather", BUFFERS, EACH, ALL),
    _rccl("ncclAllToAll ncclAlltoAll", BUFFERS, ALL, ALL),
    _rccl("ncclGather", f"{BUFFERS}, int root", EACH, _at_root(ALL)),
    _rccl("ncclScatter", f"{BUFFERS}, int root", _at_root(ALL), EACH),
    _rccl(
        "ncclBroadcast",
        f"{BUFFERS}, int root",
        _at_root(EACH),
        "it.rank == root && src == dst ? 0 : count",
    ),
    _rccl("ncclBcast", f"{ONE_BUFFER}, int root", _at_root(EACH), "it.rank == root ? 0 : count"),
    _rccl("ncclSend", f"{ONE_BUFFER}, int peer", EACH, ""),
    _rccl("ncclRecv", f"{ONE_BUFFER}, int peer", "", EACH),
    _group_end("ncclGroupEnd", "", "record_rccl_group"),
    _group_end("ncclGroupSimulateEnd", "Word estimate", "take_rccl_group"),  # it launches nothing
    Row(library("ncclGroupStart"), "", after="call.thread->rccl_groups++;", family="LIBRARY"),
    _blaslt(
        "MatmulDescCreate", "Word* out, int compute, int scale", after=_descriptor("new", "*out")
    ),
    _blaslt("MatmulDescDestroy", "Word descriptor", before=_descriptor("new")),
    _blaslt(
        "MatmulDescSetAttribute",
        "Word descriptor, int attribute, Word value, size_t size",
        after=_descriptor("set"),
    ),
    _blaslt(
        "Matmul",
        "Word handle, Word descriptor, Word alpha, Word a, Word a_layout, Word b, Word b_layout, "
        "Word beta, Word c, Word c_layout, Word d, Word d_layout, Word algorithm, "
        "Word workspace, size_t workspace_size, Stream stream",
        before="LaunchScope launch(call); launch.product({a, b, c, d, workspace}, stream); "
        + _descriptor("use"),
        always="launch.end(!status);",
    ),
    _blaslt(
        "MatrixTransform",
        "Word handle, Word descriptor, Word alpha, Word a, Word a_layout, Word beta, Word b, "
        "Word b_layout, Word c, Word c_layout, Stream stream",
        before="LaunchScope launch(call); launch.product({a, b, c}, stream);",
        always="launch.end(!status);",
    ),
)
