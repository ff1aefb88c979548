// RCCL or NCCL over shared memory. The streams' workers move the bytes.
#include "stand_in/rccl.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "faults.h"
#include "shared_file.h"
#include "submit.h"

namespace {

using stand_in::SharedFile;
using stand_in::Stream;
constexpr int MAX_RANKS = 8;
constexpr size_t SIZES[] = {1, 1, 4, 4, 8, 8, 2, 4, 8};

// One piece of a message at a time, from one rank to another.
struct Channel {
  std::atomic<size_t> filled;
  char bytes[1 << 16];
};
using Channels = Channel[MAX_RANKS][MAX_RANKS];

struct Transfer {
  Channel* channel;
  char* next;
  size_t left;
  bool sends;

  bool advance() {
    size_t filled = channel->filled;
    if (sends == (filled > 0)) return false;
    size_t size = std::min(left, sends ? sizeof channel->bytes : filled);
    if (sends) memcpy(channel->bytes, next, size);
    else memcpy(next, channel->bytes, size);
    channel->filled = sends ? size : 0;
    next += size, left -= size;
    return true;
  }
};

// All advance together, except that those on one end of a channel keep their order.
void complete(std::vector<Transfer> transfers) {
  while (true) {
    std::set<std::pair<Channel*, bool>> busy;
    bool moved = false;
    for (Transfer& it : transfers)
      if (it.left && busy.insert({it.channel, it.sends}).second) moved |= it.advance();
    if (busy.empty()) return;
    if (!moved) usleep(50);
  }
}

thread_local int open_groups;
thread_local std::map<Stream, std::vector<Transfer>> grouped;
thread_local std::vector<std::pair<Stream, stand_in::Work>> grouped_collectives;

ncclResult_t start(Stream stream, stand_in::Work work) {
  return stand_in::submit(stream, std::move(work)) ? ncclUnhandledCudaError : ncclSuccess;
}

template <class T>
void combine(char* into, const char* from, size_t count, ncclRedOp_t op) {
  for (size_t n = 0; n < count; n++) {
    T &a = ((T*)into)[n], b = ((const T*)from)[n];
    if (op == ncclSum) a += b;
    if (op == ncclProd) a *= b;
    if (op == ncclMax) a = std::max(a, b);
    if (op == ncclMin) a = std::min(a, b);
  }
}

constexpr decltype(&combine<int>) COMBINE[] = {
    combine<int8_t>,   combine<uint8_t>, combine<int32_t>, combine<uint32_t>, combine<int64_t>,
    combine<uint64_t>, nullptr,          combine<float>,   combine<double>};

}  // namespace

struct ncclComm {
  Channels* channels;  // never unmapped, since work may point to them
  int ranks, rank;

  Transfer to(int peer, const void* src, size_t size) const {
    return {&(*channels)[rank][peer], (char*)src, size, true};
  }
  Transfer from(int peer, void* dst, size_t size) const {
    return {&(*channels)[peer][rank], (char*)dst, size, false};
  }
  bool accepts(ncclDataType_t type, int peer) const {
    return type <= ncclFloat64 && peer >= 0 && peer < ranks;
  }
};

ncclResult_t ncclCommDestroy(ncclComm_t comm) { return delete comm, ncclSuccess; }
ncclResult_t ncclCommCount(ncclComm_t comm, int* out) { return *out = comm->ranks, ncclSuccess; }
ncclResult_t ncclCommUserRank(ncclComm_t comm, int* out) { return *out = comm->rank, ncclSuccess; }
ncclResult_t ncclGroupStart() { return open_groups++, ncclSuccess; }

ncclResult_t ncclGroupEnd() {
  if (open_groups == 0) return ncclInvalidUsage;
  if (--open_groups > 0) return ncclSuccess;
  for (auto& [stream, transfers] : std::exchange(grouped, {}))
    if (auto error = start(stream, std::bind(complete, transfers))) return error;
  for (auto& [stream, work] : std::exchange(grouped_collectives, {}))
    if (auto error = start(stream, work)) return error;
  return ncclSuccess;
}

ncclResult_t ncclGroupSimulateEnd(void*) {
  if (open_groups == 1) grouped.clear(), grouped_collectives.clear();
  return ncclGroupEnd();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* out) {
  SharedFile file = SharedFile::create(sizeof(Channels));
  *out = {};
  memcpy(out->internal, &file, sizeof file);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* out, int ranks, ncclUniqueId id, int rank) {
  if (ranks > MAX_RANKS || rank < 0 || rank >= ranks) return ncclInvalidArgument;
  SharedFile file;
  memcpy(&file, id.internal, sizeof file);
  auto* channels = (Channels*)file.map();
  if (!channels) return ncclSystemError;
  *out = new ncclComm{channels, ranks, rank};
  // A message from each rank, so that the file's owner stays until all have mapped it.
  char host[64] = {}, hosts[MAX_RANKS][sizeof host];
  if (const char* id = getenv("NCCL_HOSTID")) strncpy(host, id, sizeof host - 1);
  std::vector<Transfer> greetings;
  for (int peer = 0; peer < ranks; peer++) {
    greetings.push_back((*out)->to(peer, host, sizeof host));
    greetings.push_back((*out)->from(peer, hosts[peer], sizeof host));
  }
  complete(greetings);
  for (int peer = 0; has(stand_in::ONE_GPU) && peer < ranks; peer++)
    if (peer != rank && strcmp(host, hosts[peer]) == 0) return ncclInvalidUsage;
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* src, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      Stream stream) {
  if (!comm || !comm->accepts(type, peer)) return ncclInvalidArgument;
  ncclGroupStart();
  grouped[stream].push_back(comm->to(peer, src, count * SIZES[type]));
  return ncclGroupEnd();
}

ncclResult_t ncclRecv(void* dst, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      Stream stream) {
  if (!comm || !comm->accepts(type, peer)) return ncclInvalidArgument;
  ncclGroupStart();
  grouped[stream].push_back(comm->from(peer, dst, count * SIZES[type]));
  return ncclGroupEnd();
}

ncclResult_t ncclAllReduce(const void* src, void* dst, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, Stream stream) {
  if (!comm || !comm->accepts(type, 0) || !COMBINE[type]) return ncclInvalidArgument;
  ncclGroupStart();
  grouped_collectives.emplace_back(stream, [=, it = *comm, size = count * SIZES[type]] {
    std::vector<char> all(it.ranks * size);
    std::vector<Transfer> transfers;
    for (int peer = 0; peer < it.ranks; peer++) {
      transfers.push_back(it.to(peer, src, size));
      transfers.push_back(it.from(peer, all.data() + peer * size, size));
    }
    complete(transfers);
    for (int peer = 1; peer < it.ranks; peer++)
      COMBINE[type](all.data(), all.data() + peer * size, count, op);
    std::copy_n(all.data(), size, (char*)dst);
  });
  return ncclGroupEnd();
}
