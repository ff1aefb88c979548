"""What a program's MPI steps need around them: far ends, windows, datatypes and requests."""

from collections.abc import Iterator, Sequence

from coherence.export import names
from coherence.export.endings import Endings
from coherence.export.lines import WORLD, Lines
from coherence.oracle.schedule import Target
from coherence.program import Listing, Span, calls, flows
from coherence.program.effects import MPI_TRANSFERS, Op
from coherence.program.handles import Request


def held_back(listing: Listing, race: Target) -> list[int]:
    """The steps whose far ends this conflict's gate posts.

    Later starts of a persistent request share its tag, and would match in its place.
    """
    first = race.conflict.first
    later = range(first, race.stop) if race.conflict.gate == "peer" else ()
    return [index for index in later if listing.original(index) == listing.original(first)]


class Messages:
    """Each method gives its lines of one part of the file."""

    def __init__(
        self, lines: Lines, races: Sequence[Target], endings: Endings, plain: bool = False
    ) -> None:
        self.lines, self.races, self.endings = lines, races, endings
        self.barrier = f"OK(MPI_Barrier({WORLD}));" if plain else "barrier();"
        self.listing = listing = lines.listing
        self.far_ends = [index for index, _ in listing.doing({Op.MESSAGE})]
        self.windows = list(lines.windows.values())
        arguments = [
            (index, argument)
            for index, step in listing.doing(MPI_TRANSFERS)
            if listing.original(index) == index
            for argument in step.call.arguments
        ]
        self.prepared = [(i, each) for i, each in arguments if isinstance(each, calls.Prepared)]
        parts = (part for _, step in listing.doing(MPI_TRANSFERS) for part in step.handles)
        self.vectors = {
            names.vector(span): span for span in parts if isinstance(span, Span) and span.block
        }
        self.rccl = any(listing.doing({Op.RCCL}))

    def declarations(self) -> Iterator[str]:
        listing = self.listing
        for request in listing.named(Request):
            if not request.flush:
                yield f"MPI_Request {request} = MPI_REQUEST_NULL;"
        yield from (f"MPI_Win window{n};" for n in self.windows)
        yield from (f"MPI_Datatype {vector};" for vector in self.vectors)
        for index, flow in listing.flowing(flows.Transpose):
            if flow.layout == "alltoallv":
                yield from _counts_and_offsets(index + 1, flow)
        for index in self.far_ends:
            step, n, tag = listing.steps[index], index + 1, listing.original(index) + 1
            call = "MPI_Irecv" if flows.written(step.flow) == step.end else "MPI_Isend"
            message = f"end{n}, {listing.ends[index].size}, MPI_BYTE, peer, {tag}"
            yield f"MPI_Request far{n};"
            yield f"void post_end{n}() {{ OK({call}({message}, {WORLD}, &far{n})); }}"

    def set_up(self) -> Iterator[str]:
        for n in self.windows:
            memory = f"end{n}, {self.listing.ends[n - 1].size}, 1"
            yield f"OK(MPI_Win_create({memory}, MPI_INFO_NULL, {WORLD}, &window{n}));"
            yield f"OK(MPI_Win_lock_all(0, window{n}));"
        for vector, span in self.vectors.items():
            shape = f"{span.count}, {span.block}, {span.stride}"
            yield f"OK(MPI_Type_vector({shape}, MPI_BYTE, &{vector}));"
            yield f"OK(MPI_Type_commit(&{vector}));"
        for index, (request, init) in self.prepared:
            yield self.lines.call(index, init._replace(arguments=(*init.arguments, request)))
        if self.rccl:
            yield "connect_nccl();"

    def prepare(self) -> Iterator[str]:
        held = [set(held_back(self.listing, race)) for race in self.races]
        for index in self.far_ends:
            unheld = " && ".join(
                f"conflict != {n}" for n, its in enumerate(held, 1) if index in its
            )
            condition = names.both(unheld, self.endings.after(index))
            yield names.only_if(condition, f"post_end{index + 1}();")
        if self.listing.uses_mpi:
            yield from self._meet()

    def finish(self) -> Iterator[str]:
        for index in self.far_ends:
            wait = f"OK(MPI_Wait(&far{index + 1}, MPI_STATUS_IGNORE));"
            yield names.only_if(self.endings.after(index), wait)
        gates = enumerate((race.conflict.gate for race in self.races), 1)
        if numbers := [n for n, gate in gates if gate == "collective"]:
            yield names.only_if(names.conflict_is(numbers), "hear_from_root();")
        if self.windows:
            yield from (f"OK(MPI_Win_flush(peer, window{n}));" for n in self.windows)
            yield from self._meet()

    def tear_down(self) -> Iterator[str]:
        for n in self.windows:
            yield f"OK(MPI_Win_unlock_all(window{n}));"
            yield f"OK(MPI_Win_free(&window{n}));"
        yield from (f"OK(MPI_Request_free(&{each.request}));" for _, each in self.prepared)
        yield from (f"OK(MPI_Type_free(&{vector}));" for vector in self.vectors)
        if self.rccl:
            yield "OK(ncclCommDestroy(nccl));"

    def _meet(self) -> list[str]:
        syncs = [f"OK(MPI_Win_sync(window{n}));" for n in self.windows]
        return [*syncs, self.barrier, *syncs]


def _counts_and_offsets(n: int, flow: flows.Transpose) -> Iterator[str]:
    """Each table has a row for each rank."""
    sent = [[flow.move(me, other, 2) for other in (0, 1)] for me in (0, 1)]
    received = [[flow.move(other, me, 2) for other in (0, 1)] for me in (0, 1)]
    tables = {
        "send_counts": [[move.size for move in row] for row in sent],
        "send_offsets": [[move.source for move in row] for row in sent],
        "recv_counts": [[move.size for move in row] for row in received],
        "recv_offsets": [[move.target for move in row] for row in received],
    }
    for name, rows in tables.items():
        cells = ", ".join(f"{{{first}, {second}}}" for first, second in rows)
        yield f"const int {name}{n}[2][2] = {{{cells}}};"
