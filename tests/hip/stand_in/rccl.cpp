// A librccl with the simulator behind it. As in amdhip64.cpp, another signature does not compile.
#include <rccl.h>

#include "forward.h"

#define CALL(name, parameters, ...) \
  ncclResult_t name parameters { return (ncclResult_t)forward(nullptr, #name, ##__VA_ARGS__); }
#define FETCH(name, parameters, ...) \
  ncclResult_t name parameters { return (ncclResult_t)fetch(out, #name, ##__VA_ARGS__); }

extern "C" {

FETCH(ncclGetUniqueId, (ncclUniqueId* out))
FETCH(ncclCommInitRank, (ncclComm_t* out, int ranks, ncclUniqueId id, int rank), ranks, &id, rank)
CALL(ncclCommDestroy, (ncclComm_t comm), comm)
CALL(ncclGroupStart, ())
CALL(ncclGroupEnd, ())
CALL(ncclAllReduce, (const void* send, void* recv, size_t count, ncclDataType_t type,
                     ncclRedOp_t op, ncclComm_t comm, hipStream_t stream),
     send, recv, count, type, op, comm, stream)
CALL(ncclSend, (const void* at, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                hipStream_t stream),
     at, count, type, peer, comm, stream)
CALL(ncclRecv, (void* at, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                hipStream_t stream),
     at, count, type, peer, comm, stream)
}
