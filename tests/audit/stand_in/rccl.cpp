// RCCL or NCCL for one rank, where a reduction is a copy.
#include "stand_in/rccl.h"

#include <cstring>

#include "submit.h"

struct ncclComm {};

ncclResult_t ncclGetUniqueId(ncclUniqueId* out) { return *out = {}, ncclSuccess; }
ncclResult_t ncclCommDestroy(ncclComm_t comm) { return delete comm, ncclSuccess; }
ncclResult_t ncclCommCount(ncclComm_t, int* count) { return *count = 1, ncclSuccess; }
ncclResult_t ncclCommUserRank(ncclComm_t, int* rank) { return *rank = 0, ncclSuccess; }
ncclResult_t ncclGroupStart() { return ncclSuccess; }
ncclResult_t ncclGroupEnd() { return ncclSuccess; }

ncclResult_t ncclCommInitRank(ncclComm_t* out, int ranks, ncclUniqueId, int rank) {
  if (ranks != 1 || rank != 0) return ncclInvalidArgument;
  *out = new ncclComm;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* src, void* dst, size_t count, ncclDataType_t type,
                           ncclRedOp_t, ncclComm_t comm, stand_in::Stream stream) {
  const size_t sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8};
  if (!comm || type > ncclFloat64) return ncclInvalidArgument;
  size_t size = count * sizes[type];
  auto error = stand_in::submit(stream, [=] { memmove(dst, src, size); });
  return error ? ncclUnhandledCudaError : ncclSuccess;
}
