// Enough of RCCL for two ranks, which meet in shared memory.
#pragma once
#include <hip/hip_runtime.h>

enum ncclResult_t { ncclSuccess, ncclInvalidUsage = 5 };
enum { ncclSum, ncclUint8, ncclUint32 };

namespace mock {
struct Mailbox { std::atomic<int> arrived; char gpus[2][64]; unsigned words[2][1 << 16]; };
struct Comm { Mailbox* box; int rank; const void* sent; };

inline void meet(Mailbox* box) {
  for (int all = box->arrived++ / 2 * 2 + 2; box->arrived < all;) usleep(20);
}

// Gives `take` the other rank's bytes, in the stream's order.
inline ncclResult_t exchange(Comm* c, const void* send, size_t size, Stream* s, std::function<void(unsigned*)> take) {
  enqueue(s, [=] { memcpy(c->box->words[c->rank], send, size), meet(c->box), take(c->box->words[!c->rank]), meet(c->box); });
  return ncclSuccess;
}
}  // namespace mock

using ncclComm_t = mock::Comm*;
using ncclUniqueId = mock::Shared;

inline ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  void* box;
  mock::allocate(&box, sizeof(mock::Mailbox), false), mock::share(id, box);
  return ncclSuccess;
}
// Like the real one, it refuses two ranks on one GPU of one host.
inline ncclResult_t ncclCommInitRank(ncclComm_t* comm, int, ncclUniqueId id, int rank) {
  mock::Mailbox* box;
  mock::attach((void**)&box, id);
  snprintf(box->gpus[rank], 64, "%d %s", mock::device, getenv("NCCL_HOSTID") ?: "");
  mock::meet(box), *comm = new mock::Comm{box, rank, nullptr};
  return strcmp(box->gpus[0], box->gpus[1]) ? ncclSuccess : ncclInvalidUsage;
}
inline ncclResult_t ncclCommDestroy(ncclComm_t) { return ncclSuccess; }
inline ncclResult_t ncclGroupStart() { return ncclSuccess; }
inline ncclResult_t ncclGroupEnd() { return ncclSuccess; }
inline ncclResult_t ncclSend(void* send, size_t, int, int, ncclComm_t c, hipStream_t) { return c->sent = send, ncclSuccess; }
inline ncclResult_t ncclRecv(void* recv, size_t size, int, int, ncclComm_t c, hipStream_t s) {
  return mock::exchange(c, c->sent, size, s, [=](unsigned* theirs) { memcpy(recv, theirs, size); });
}
inline ncclResult_t ncclAllReduce(void* send, void* recv, size_t count, int, int, ncclComm_t c, hipStream_t s) {
  return mock::exchange(c, send, 4 * count, s, [=](unsigned* theirs) {
    for (size_t n = 0; n < count; n++) ((unsigned*)recv)[n] = ((unsigned*)send)[n] + theirs[n];
  });
}
