"""The ranks of a job: their groups, agreeing among them, and ending them all together."""

from __future__ import annotations

import os
import socket
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from coherence.errors import INTERRUPTED, TRACEBACK, Exit, InputError, NotReady, Refusal
from coherence.gpu import GpuError
from coherence.program import CaseError, Listing

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

GROUP = 16
T = TypeVar("T")


def first_of(comm: Intracomm, mine: T | None) -> T | None:
    """The value of the lowest rank that has one."""
    found: T | None = comm.allreduce(mine, op=lambda a, b: b if a is None else a)
    return found


class Ranks:
    def __init__(self, world: Intracomm, peers: str = "node") -> None:
        self.MPI: Any = import_module("mpi4py.MPI")
        self.world, self.peers, self.host = world, peers, socket.gethostname()
        self.node: Intracomm = self.MPI.Intracomm(world.Split_type(self.MPI.COMM_TYPE_SHARED))
        self.nodes: int = world.allreduce(int(self.node.rank == 0))
        # Across the network, the ranks with one place in their nodes are neighbours.
        pool = self.node if peers == "node" else world.Split(self.node.rank)
        groups = -(-pool.size // GROUP)
        self.group: Intracomm = self.MPI.Intracomm(pool.Split(pool.rank * groups // pool.size))
        self.members: list[int] = self.group.allgather(world.rank)
        self.sharers: Intracomm = self.MPI.COMM_SELF

    @property
    def leader(self) -> bool:
        return self.world.rank == 0

    def team(self, listing: Listing) -> list[int]:
        """The world ranks that run a program together with this one."""
        return self.members if listing.uses_mpi else [self.world.rank]

    def check_peers(self) -> None:
        if self.peers == "network" and self.world.allreduce(self.group.size == 1):
            raise NotReady(
                "--peers network needs two nodes or more with the same number of ranks on each, "
                f"and this job has {self.nodes}. Try `srun -N 2 --ntasks-per-node=8`."
            )

    def share(self, pci: str) -> None:
        """Finds the ranks whose own GPU is this one too."""
        self.sharers = self.MPI.Intracomm(self.node.Split(self.node.allgather(pci).index(pci)))

    def in_turn(self, work: Callable[[], T]) -> T:
        """Runs `work` on one rank of a GPU at a time, as a gate kernel would slow the others."""
        for _ in range(self.sharers.rank):
            self.sharers.Barrier()
        done = work()
        for _ in range(self.sharers.rank, self.sharers.size):
            self.sharers.Barrier()
        return done

    def together(self, work: Callable[[], T]) -> T:
        """If `work` is refused on any rank, it is refused on all."""
        problem: Refusal | None = None
        try:
            done = work()
        except Refusal as error:
            problem = error
        except CaseError as error:
            problem = InputError(str(error))
        except GpuError as error:
            problem = NotReady(f"rank {self.world.rank} on {self.host}: {error}")
        if problem := first_of(self.world, problem):
            raise problem
        return done

    def from_leader(self, work: Callable[[], T]) -> T:
        done: T = self.world.bcast(self.together(lambda: work() if self.leader else None))
        return done

    @contextmanager
    def abort_on_error(
        self, *agreed: type[Exception], record: Callable[[Exception], None] | None = None
    ) -> Iterator[None]:
        """A rank that merely exits would leave the others waiting for ever."""
        try:
            yield
        except agreed:
            raise
        except BaseException as error:
            if record and isinstance(error, Exception) and not isinstance(error, Refusal):
                record(error)
            if os.environ.get(TRACEBACK):
                traceback.print_exc()
            said = " ".join([told(error), *getattr(error, "__notes__", ())])
            sys.stderr.write(f"coherence: rank {self.world.rank} on {self.host}: {said}\n")
            sys.stderr.flush()
            code = INTERRUPTED if isinstance(error, KeyboardInterrupt) else Exit.INCOMPLETE
            if self.world.size > 1:
                time.sleep(0.5)  # or the launcher may end the job before it passes the message on
                self.world.Abort(code)
            os._exit(code)  # MPICH's Abort returns, and this rank must not go on


def told(error: BaseException) -> str:
    what = str(error) if isinstance(error, Refusal) else f"{type(error).__name__}: {error}"
    if isinstance(error, KeyboardInterrupt):
        what = "interrupted"
    return f"{what.rstrip('.')}.".encode(errors="replace").decode()
