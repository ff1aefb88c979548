"""MPI's calls. Each entry makes the blocking, immediate, persistent and large-count forms."""

import re
from collections.abc import Iterator

from coherence.audit.recorder.table.rows import Row, mpi

SEND = "Word src, Count count, Handle type"
RECEIVE = "Word dst, Count dst_count, Handle dst_type"
SENDS = "Word src, Count* counts, Offset* offsets"
RECEIVES = "Word dst, Count* dst_counts, Offset* dst_offsets"
ONE_BUFFER = "Word buffer, Count count, Handle type"
REDUCTION = "Word src, Word dst, Count count, Handle type, Handle op"
TARGET = "int peer, int64_t at, Count far_count, Handle far_type"


def _row(names: str, parameters: str, before: str = "", after: str = "", always: str = "") -> Row:
    return Row(mpi(names), parameters, before, after, always, family="MPI")


def _with_both_counts(row: Row) -> Iterator[Row]:
    """A call that has a `Count` or an `Offset` also gets its large-count form."""
    narrow = re.sub(r"\b(Count|Offset)\b", "int", row.parameters)
    yield row._replace(parameters=narrow)
    if narrow == row.parameters:
        return
    arguments = ", ".join(_narrowed(kind, name, row) for kind, name in row.typed)
    yield row._replace(
        names=tuple(name._replace(symbol=f"{name.symbol}_c") for name in row.names),
        parameters=re.sub(r"\b(Count|Offset)\b", "int64_t", row.parameters),
        fallback=f"IntCounts narrow{{{str('request' in narrow).lower()}}}; "
        f"return PREVIOUS({arguments});",
    )


def _narrowed(kind: str, name: str, row: Row) -> str:
    if kind == "Count":
        return f"narrow({name})"
    if name == "position":
        return "narrow.in_and_out(position)"
    if kind not in ("Count*", "Offset*"):
        return name
    length = "RANKS"
    if "eighbor" in row.names[0].symbol:
        length = "SOURCES" if name.startswith("dst") else "DESTINATIONS"
    return f"(int*)narrow({name}, comm, IntCounts::{length})"


def _transfer(
    action: str,
    parameters: str,
    code: str,
    blocking: str = "",
    immediate: str = "",
    persistent: str = "",
    status: bool = False,
) -> Iterator[Row]:
    """A blocking call is recorded before it runs, since it may never return. A receive is recorded
    afterwards, when the number of bytes that arrived is known."""
    named = (name for name in ("src", "dst", "buffer") if f"Word {name}," in parameters)
    buffers = ", ".join(f"&{name}" for name in named)
    begin = f'Transfer it(call, "{action}"); {code} it.begin({{{buffers}}});'
    info = ", Handle info" if action == "collective" else ""
    if blocking:
        given = parameters + (", Word outcome" if status else "")
        before, always = f'{begin} it.write("done");', "it.end();"
        if action in ("receive", "exchange") and "Word buffer," not in parameters:
            before = f"{begin} it.keep(outcome);"
            always = 'if (!status) { it.arrived(outcome); } it.write("done"); it.end();'
        yield _row(blocking, given, before, always=always)
    for names, more, form in ((immediate, "", "pending"), (persistent, info, "persistent")):
        if names:
            after = f'it.write("{form}", request); it.end();'
            yield _row(names, f"{parameters}{more}, void* request", begin, after)


def _collective(name: str, parameters: str, code: str) -> Iterator[Row]:
    given, guarded = f"{parameters}, Handle comm", f"if (it.among(comm)) {{ {code} }}"
    return _transfer("collective", given, guarded, name, f"I{name.lower()}", f"{name}_init")


def _one_sided(name: str, parameters: str, code: str) -> Iterator[Row]:
    given = f"{parameters}, Handle window"
    begin = f'Transfer it(call, "one-sided"); if (it.with(peer)) {{ {code}'
    after = f"{begin} it.end_one_sided(window, peer); }}"
    yield _row(name, given, after=after)
    if TARGET in parameters:  # the calls on one element have no form with a request
        after = f"{begin} it.end_one_sided(window, peer, request); }}"
        yield _row(f"R{name.lower()}", f"{given}, void* request", after=after)


def _to_each(peers: str, v: bool = False) -> str:
    """With `v`, each peer has its own count and offset."""
    return f"it.reads.add_each({peers}, src, {'counts, offsets' if v else 'count'}, type);"


def _from_each(peers: str, v: bool = False) -> str:
    counts = "dst_counts, dst_offsets" if v else "dst_count"
    return f"it.writes.add_each({peers}, dst, {counts}, dst_type);"


READ, WRITE = "it.reads.add(src, count, type);", "it.writes.add(dst, dst_count, dst_type);"
POINT_TO_POINT = (
    *_transfer(
        "send",
        f"{SEND}, int peer, int tag, Handle comm",
        f"if (it.with(peer)) {READ}",
        "Send Ssend Bsend Rsend",
        "Isend Issend Ibsend Irsend",
        "Send_init Ssend_init Bsend_init Rsend_init",
    ),
    *_transfer(
        "receive",
        f"{RECEIVE}, int peer, int tag, Handle comm",
        f"if (it.with(peer)) {WRITE}",
        "Recv",
        "Irecv",
        "Recv_init",
        status=True,
    ),
    *_transfer("receive", f"{RECEIVE}, Word message", WRITE, "Mrecv", "Imrecv", status=True),
    *_transfer(
        "exchange",
        f"{SEND}, int to, int tag, {RECEIVE}, int from, int dst_tag, Handle comm",
        f"if (it.with(to)) {READ} if (it.with(from)) {WRITE}",
        "Sendrecv",
        "Isendrecv",
        status=True,
    ),
    *_transfer(
        "exchange",
        f"{ONE_BUFFER}, int to, int tag, int from, int dst_tag, Handle comm",
        "if (it.with(to) || it.with(from)) "
        "(it.with(from) ? it.writes : it.reads).add(buffer, count, type);",
        "Sendrecv_replace",
        "Isendrecv_replace",
        status=True,
    ),
)

# A buffer that is MPI_IN_PLACE adds no bytes.
AT_ROOT = "if (it.rank == root)"
RESULT = "it.writes.add(dst, count, type);"
RECEIVERS = "it.others_if_in_place(dst)"
ALL, OTHERS = "it.all()", "it.others_if_in_place(src)"
OWN = "if (it.in_place(src)) it.reads.add(dst, dst_count, dst_type, it.rank * int64_t(dst_count));"
OWN_V = (
    "if (it.in_place(src)) it.reads.add(dst, dst_counts[it.rank], dst_type, dst_offsets[it.rank]);"
)
SOURCES, DESTINATIONS = "it.mpi.neighbours(comm, false)", "it.mpi.neighbours(comm, true)"
TO_ANY = f"if (it.any({DESTINATIONS})) {READ}"
PLAIN, GATHERED = f"{SEND}, {RECEIVE}", f"{SEND}, {RECEIVES}, Handle dst_type"
V = f"{SENDS}, Handle type, {RECEIVES}, Handle dst_type"
W = f"{SENDS}, void* type, {RECEIVES}, void* dst_type"
COLLECTIVES = (
    *_collective(
        "Bcast",
        f"{ONE_BUFFER}, int root",
        "(it.rank == root ? it.reads : it.writes).add(buffer, count, type);",
    ),
    *_collective("Reduce", f"{REDUCTION}, int root", f"{READ} {AT_ROOT} {RESULT}"),
    *_collective("Allreduce", REDUCTION, f"{READ} {RESULT}"),
    *_collective("Scan", REDUCTION, f"{READ} {RESULT}"),
    *_collective(
        "Exscan",
        REDUCTION,
        "it.reads.add(it.in_place(src) ? dst : src, count, type); if (it.rank) " + RESULT,
    ),
    *_collective(
        "Reduce_scatter_block",
        REDUCTION,
        f"it.reads.add_each(it.all(), it.in_place(src) ? dst : src, count, type); {RESULT}",
    ),
    *_collective(
        "Reduce_scatter",
        "Word src, Word dst, Count* counts, Handle type, Handle op",
        "it.reads.add(it.in_place(src) ? dst : src, it.sum(counts), type); "
        "it.writes.add(dst, counts[it.rank], type);",
    ),
    *_collective("Gather", f"{PLAIN}, int root", f"{READ} {AT_ROOT} {_from_each(OTHERS)}"),
    *_collective(
        "Gatherv", f"{GATHERED}, int root", f"{READ} {AT_ROOT} {_from_each(OTHERS, v=True)}"
    ),
    *_collective("Scatter", f"{PLAIN}, int root", f"{WRITE} {AT_ROOT} {_to_each(RECEIVERS)}"),
    *_collective(
        "Scatterv",
        f"{SENDS}, Handle type, {RECEIVE}, int root",
        f"{WRITE} {AT_ROOT} {_to_each(RECEIVERS, v=True)}",
    ),
    *_collective("Allgather", PLAIN, f"{READ} {OWN} {_from_each(OTHERS)}"),
    *_collective("Allgatherv", GATHERED, f"{READ} {OWN_V} {_from_each(OTHERS, v=True)}"),
    *_collective("Alltoall", PLAIN, f"{_to_each(ALL)} {_from_each(ALL)}"),
    *_collective("Alltoallv", V, f"{_to_each(ALL, v=True)} {_from_each(ALL, v=True)}"),
    *_collective("Alltoallw", W, f"{_to_each(ALL, v=True)} {_from_each(ALL, v=True)}"),
    *_collective("Neighbor_allgather", PLAIN, f"{TO_ANY} {_from_each(SOURCES)}"),
    *_collective("Neighbor_allgatherv", GATHERED, f"{TO_ANY} {_from_each(SOURCES, v=True)}"),
    *_collective("Neighbor_alltoall", PLAIN, f"{_to_each(DESTINATIONS)} {_from_each(SOURCES)}"),
    *_collective(
        "Neighbor_alltoallv", V, f"{_to_each(DESTINATIONS, v=True)} {_from_each(SOURCES, v=True)}"
    ),
    *_collective(
        "Neighbor_alltoallw",
        W.replace("Offset*", "int64_t*"),
        f"{_to_each(DESTINATIONS, v=True)} {_from_each(SOURCES, v=True)}",
    ),
)


def _file(verb: str, buffer: str, code: str) -> Iterator[Row]:
    for at, blocking, immediate in (
        ("", ("", "_all", "_shared", "_ordered"), ("", "_all", "_shared")),
        ("int64_t at, ", ("_at", "_at_all"), ("_at", "_at_all")),
    ):
        yield from _transfer(
            "collective",
            f"Word file, {at}{buffer}",
            code,
            " ".join(f"File_{verb}{form}" for form in blocking),
            " ".join(f"File_i{verb}{form}" for form in immediate),
            status=True,
        )
        # The file's handle serves as the request of a split collective.
        split = [f"File_{verb}{form}" for form in blocking if form.endswith(("all", "ordered"))]
        begun = f'Transfer it(call, "collective"); {code} it.write("pending", &file); it.end();'
        names = " ".join(f"{name}_begin" for name in split)
        yield _row(names, f"Word file, {at}{buffer}", "call.may_write();", begun)
        yield _row(
            " ".join(f"{name}_end" for name in split),
            "Word file, Word buffer, Word outcome",
            always="Requests it(call); it.keep(file); it.completed();",
        )


PACKED = "Word packed, Count size, Count* position"
EXTERNAL = "Word packed, int64_t size, int64_t* at"
# These calls have no peer. They are recorded as collectives, which access buffers in the same way.
LOCAL = (
    *_file("read", RECEIVE, WRITE),
    *_file("write", SEND, READ),
    *_transfer("collective", REDUCTION, f"{READ} {RESULT}", "Reduce_local"),
    *_transfer(
        "collective",
        f"{SEND}, {PACKED}, Handle comm",
        f"{READ} it.writes.add_packed(packed + *position, count, type);",
        "Pack",
    ),
    *_transfer(
        "collective",
        f"{PACKED}, {RECEIVE}, Handle comm",
        f"{WRITE} it.reads.add_packed(packed + *position, dst_count, dst_type);",
        "Unpack",
    ),
    *_transfer(
        "collective",
        f"Word form, {SEND}, {EXTERNAL}",
        f"{READ} it.writes.add_packed(packed + *at, count, type);",
        "Pack_external",
    ),
    *_transfer(
        "collective",
        f"Word form, {EXTERNAL}, {RECEIVE}",
        f"{WRITE} it.reads.add_packed(packed + *at, dst_count, dst_type);",
        "Unpack_external",
    ),
)

UNLESS_NO_OP = "if (it.mpi.clean(op) != it.mpi.no_op)"
WINDOW = "int64_t size, Count unit, Handle info, Handle comm"
ONE_SIDED = (
    *_one_sided("Put", f"{SEND}, {TARGET}", READ),
    *_one_sided("Get", f"{RECEIVE}, {TARGET}", WRITE),
    *_one_sided("Accumulate", f"{SEND}, {TARGET}, Handle op", READ),
    *_one_sided(
        "Get_accumulate", f"{PLAIN}, {TARGET}, Handle op", f"{UNLESS_NO_OP} {READ} {WRITE}"
    ),
    *_one_sided(
        "Fetch_and_op",
        "Word src, Word dst, Handle type, int peer, int64_t at, Handle op",
        f"{UNLESS_NO_OP} it.reads.add(src, 1, type); it.writes.add(dst, 1, type);",
    ),
    *_one_sided(
        "Compare_and_swap",
        "Word src, Word expected, Word dst, Handle type, int peer, int64_t at",
        "it.reads.add(src, 1, type); it.reads.add(expected, 1, type); it.writes.add(dst, 1, type);",
    ),
    _row(
        "Win_create",
        f"Word start, {WINDOW}, void* out",
        after="record_window(call, start, size, the<Mpi>().at(out));",
    ),
    _row(
        "Win_allocate Win_allocate_shared",
        f"{WINDOW}, Word* start, void* out",
        after="record_window(call, *start, size, the<Mpi>().at(out));",
    ),
    _row(
        "Win_attach",
        "Handle window, Word start, int64_t size",
        after="record_window(call, start, size, window);",
    ),
    _row(
        "Win_flush Win_flush_local Win_unlock",
        "int peer, Handle window",
        after="record_flush(call, window, peer);",
    ),
    _row(
        "Win_flush_all Win_flush_local_all Win_unlock_all Win_complete",
        "Handle window",
        after="record_flush(call, window);",
    ),
    _row("Win_fence", "int promises, Handle window", after="record_flush(call, window);"),
    _row(
        "Win_free",
        "void* window",
        "Handle handle = window ? the<Mpi>().at(window) : 0;",
        "record_flush(call, handle, {}, true);",
    ),
)

KEEP_ONE = "Requests it(call); it.keep(1, request);"
KEEP_ALL = "Requests it(call); it.keep(count, requests);"
SEVERAL = "int count, void* requests"
IN_TURN = "it.refused(count, requests)"
UNDEFINED = -32766  # in MPICH and in Open MPI
SOME = f"{SEVERAL}, int* done, int* indices, Word outcomes"
SOME_DONE = "it.completed(*done, indices, outcomes);"


def _completing(name: str, parameters: str, before: str, after: str) -> Row:
    """After an error it is not known which requests are left, so all count as done."""
    return _row(name, parameters, before, after, always="if (status) it.completed();")


REQUESTS = (
    _row("Start", "void* request", KEEP_ONE + " it.starting();", "it.started();"),
    _row("Startall", SEVERAL, KEEP_ALL + " it.starting();", "it.started();"),
    _row("Request_free", "void* request", KEEP_ONE, "it.freed();"),
    _row("Wait", "void* request, Word outcome", KEEP_ONE, always="it.completed(outcome);"),
    _row("Waitall", f"{SEVERAL}, Word outcomes", KEEP_ALL, always="it.completed(outcomes);"),
    _completing(
        "Waitany",
        f"{SEVERAL}, int* index, Word outcome",
        f"{KEEP_ALL} {IN_TURN};",
        "it.completed(1, index, outcome);",
    ),
    _completing("Waitsome", SOME, f"{KEEP_ALL} {IN_TURN};", SOME_DONE),
    _completing("Testsome", SOME, f"{KEEP_ALL} if ({IN_TURN}) return *done = 0;", SOME_DONE),
    _completing(
        "Test",
        "void* request, int* flag, Word outcome",
        f"{KEEP_ONE} if (it.refused()) return *flag = 0;",
        "if (*flag) it.completed(outcome);",
    ),
    _completing(
        "Testall",
        f"{SEVERAL}, int* flag, Word outcomes",
        f"{KEEP_ALL} if (it.refused()) return *flag = 0;",
        "if (*flag) it.completed(outcomes);",
    ),
    _completing(
        "Testany",
        f"{SEVERAL}, int* index, int* flag, Word outcome",
        f"{KEEP_ALL} if ({IN_TURN}) return *index = {UNDEFINED}, *flag = 0;",
        "if (*flag) it.completed(1, index, outcome);",
    ),
    _row(
        "Request_get_status",
        "Handle request, int* flag, Word outcome",
        after="if (*flag) { Requests it(call); it.keep(request); it.completed(); }",
    ),
)

# Libraries allocate and free GPU memory in their wrappers of these calls, and in callbacks.
OPEN = 'call.record("mpi"); InApplication callbacks;'
OTHER = (
    _row("Init", "Word count, Word words", OPEN, "mpi_started();"),
    _row("Init_thread", "Word count, Word words, int wanted, Word given", OPEN, "mpi_started();"),
    _row(
        "Barrier",
        "Handle comm",
        'call.record("mpi", call.site().number);',
        always="after_work(call, {});",
    ),
    _row("Finalize", "", OPEN),
    _row(
        "File_open",
        "Handle comm, char* path, int mode, Handle info, void* file",
        "WrittenPath it(AT_FDCWD, written_by_mpi(path, mode));",
        "it.keep();",
    ),
    _row(
        "Abort",
        "Handle comm, int code",
        'call.record("mpi"); record("failed", "MPI_Abort", uint8_t(code));',
    ),
    Row(
        mpi("Type_free"),
        "void* type",
        "if (state == RECORDING && type) the<Datatypes>().forget(the<Mpi>().at(type));",
        family="REGISTRATION",  # also when MPI frees one of its own
    ),
)

CALLS = (*POINT_TO_POINT, *COLLECTIVES, *LOCAL, *ONE_SIDED, *REQUESTS, *OTHER)
ROWS = tuple(form for row in CALLS for form in _with_both_counts(row))
