"""What a test's MPI steps need: the peer's matching calls, windows, datatypes and requests."""

from collections.abc import Iterator, Sequence

from coherence.export import emit, names
from coherence.export.steps import WORLD, StepCode
from coherence.export.trial_ends import TrialEnds
from coherence.oracle.schedule import Target
from coherence.program import Listing, Span, calls, flows
from coherence.program.effects import MPI_TRANSFERS, Op
from coherence.program.handles import Request


def delayed_peer_calls(listing: Listing, target: Target) -> list[int]:
    """The steps whose matching call the peer makes late, to force this conflict."""
    held = listing.held_with(target.conflict.first) if target.conflict.gate == "peer" else []
    return [index for index in held if index < target.stop]


class MpiCode:
    """Each public method gives the C++ lines for one part of the file."""

    def __init__(
        self, steps: StepCode, targets: Sequence[Target], trial_ends: TrialEnds, plain: bool = False
    ) -> None:
        self.steps, self.targets, self.trial_ends = steps, targets, trial_ends
        self.barrier = f"OK(MPI_Barrier({WORLD}));" if plain else "barrier();"
        self.listing = listing = steps.listing
        self.peer_calls = [index for index, _ in listing.doing({Op.MESSAGE})]
        self.windows = steps.windows
        self.locked = {request: n for request, n in self.windows.items() if not request.epoch}
        self.at_target = [n - 1 for request, n in self.windows.items() if request.at_target]
        self.pscw = any(request.flush == "pscw" for request in self.windows)
        self.communicators = list(dict.fromkeys(map(steps.communicator, listing.any_tag)))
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
        yield from (f"MPI_Win window{n};" for n in self.windows.values())
        if self.pscw:
            yield "MPI_Group world_group, peer_group;"
        yield from (
            f"MPI_Comm {each};  // no other message can match" for each in self.communicators
        )
        yield from (f"MPI_Datatype {vector};" for vector in self.vectors)
        for index, flow in listing.flowing(flows.Transpose):
            if flow.layout == "alltoallv":
                yield from _counts_and_offsets(index + 1, flow)
        for index in self.peer_calls:
            step, n, tag = listing.steps[index], index + 1, listing.tag(index) + 1
            call = "MPI_Irecv" if flows.written(step.flow) == step.end else "MPI_Isend"
            message = f"end{n}, {listing.ends[index].size}, MPI_BYTE, peer, {tag}"
            comm = self.steps.communicator(index)
            yield f"MPI_Request end_request{n};"
            yield f"void post_end{n}() {{ OK({call}({message}, {comm}, &end_request{n})); }}"
        for index in self.at_target:
            n, call = index + 1, f"MPI_{listing.steps[index].verb.capitalize()}"
            data = f"{listing.ends[index].size}, MPI_BYTE"
            yield f"bool end_is_late{n};"
            arguments = f"end{n}, {data}, peer, 0, {data}, window{n}"
            yield f"void post_end{n}() {{ OK({call}({arguments})); }}"

    def set_up(self) -> Iterator[str]:
        for request, n in self.windows.items():
            own = next(part for part in self.listing.steps[n - 1].handles if isinstance(part, Span))
            memory = f"{names.pointer(own) if request.at_target else f'end{n}'}, {own.size}, 1"
            yield f"OK(MPI_Win_create({memory}, MPI_INFO_NULL, {WORLD}, &window{n}));"
        yield from (f"OK(MPI_Win_lock_all(0, window{n}));" for n in self.locked.values())
        if self.pscw:
            yield f"OK(MPI_Comm_group({WORLD}, &world_group));"
            yield "OK(MPI_Group_incl(world_group, 1, &peer, &peer_group));"
        yield from (f"OK(MPI_Comm_dup({WORLD}, &{each}));" for each in self.communicators)
        for vector, span in self.vectors.items():
            shape = f"{span.count}, {span.block}, {span.stride}"
            yield f"OK(MPI_Type_vector({shape}, MPI_BYTE, &{vector}));"
            yield f"OK(MPI_Type_commit(&{vector}));"
        for index, (request, init) in self.prepared:
            yield self.steps.call(index, init._replace(arguments=(*init.arguments, request)))
        if self.rccl:
            yield "connect_nccl();"

    def prepare(self) -> Iterator[str]:
        delayed = [set(delayed_peer_calls(self.listing, target)) for target in self.targets]
        for index in self.peer_calls:
            not_delayed = " && ".join(
                f"conflict != {n}" for n, steps in enumerate(delayed, 1) if index in steps
            )
            condition = emit.all_of(not_delayed, self.trial_ends.reaching(index))
            yield emit.only_if(condition, f"post_end{index + 1}();")
        for index in self.at_target:
            if numbers := [n for n, steps in enumerate(delayed, 1) if index in steps]:
                yield f"end_is_late{index + 1} = {emit.conflict_is(numbers)};"
        if self.listing.uses_mpi:
            yield from self._synchronize_ranks()

    def finish(self) -> Iterator[str]:
        for index in self.peer_calls:
            wait = f"OK(MPI_Wait(&end_request{index + 1}, MPI_STATUS_IGNORE));"
            yield emit.only_if(self.trial_ends.reaching(index), wait)
        gates = enumerate((target.conflict.gate for target in self.targets), 1)
        if numbers := [n for n, gate in gates if gate == "collective"]:
            yield emit.only_if(emit.conflict_is(numbers), "end_root_delay();")
        if self.locked:
            yield from map(self.steps.finish_one_sided, self.locked)
            yield from self._synchronize_ranks()

    def tear_down(self) -> Iterator[str]:
        yield from (f"OK(MPI_Win_unlock_all(window{n}));" for n in self.locked.values())
        yield from (f"OK(MPI_Win_free(&window{n}));" for n in self.windows.values())
        if self.pscw:
            yield from (f"OK(MPI_Group_free(&{each}));" for each in ("peer_group", "world_group"))
        yield from (f"OK(MPI_Request_free(&{each.request}));" for _, each in self.prepared)
        yield from (f"OK(MPI_Comm_free(&{each}));" for each in self.communicators)
        yield from (f"OK(MPI_Type_free(&{vector}));" for vector in self.vectors)
        if self.rccl:
            yield "OK(ncclCommDestroy(nccl));"

    def _synchronize_ranks(self) -> list[str]:
        syncs = [f"OK(MPI_Win_sync(window{n}));" for n in self.locked.values()]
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
