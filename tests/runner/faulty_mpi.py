"""faulty_mpi.py FAULT N run ...: the command, over an MPI that gets every Nth call wrong."""

import sys
from itertools import count

from coherence.cli import main
from coherence.runner.execute.messages import Messages

fault, every, calls = sys.argv[1], int(sys.argv[2]), count(1)


def strikes(name):
    return fault == name and next(calls) % every == 0


class Faulty:
    def __init__(self, comm, MPI):
        self.comm, self.MPI = comm, MPI

    def __getattr__(self, name):
        return getattr(self.comm, name)

    def Send(self, message, *rest):
        memory, kind = message
        self.comm.Send([memory[:-4] if strikes("short-send") else memory, kind], *rest)

    def Recv(self, message, *rest):
        self.comm.Recv(bytearray(len(message[0])) if strikes("lost-receive") else message, *rest)

    def Allreduce(self, send, recv, op):
        self.comm.Allreduce(send, recv, self.MPI.MAX if strikes("wrong-sum") else op)


def with_a_fault(self, data, comm, owner, real=Messages.__init__):
    real(self, data, Faulty(comm, data.context.ranks.MPI), owner)


Messages.__init__ = with_a_fault
sys.exit(main(sys.argv[3:]))
