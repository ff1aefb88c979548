// MPI's transfers, and the calls that complete them.
#pragma once
#include "datatypes.h"

namespace recorder {

// An array of int, or of MPI_Count or MPI_Aint.
struct Numbers {
  const void* items;
  bool wide;

  Numbers(const int* items) : items(items), wide(false) {}
  Numbers(const int64_t* items) : items(items), wide(true) {}
  int64_t operator[](size_t n) const { return wide ? ((int64_t*)items)[n] : ((int*)items)[n]; }
};

// The buffers that one call reads, or those that it writes.
struct Buffers {
  std::vector<Block> blocks;

  // `displacement` counts elements.
  void add(Word buffer, int64_t count, Handle handle, int64_t displacement = 0) {
    if (count <= 0 || buffer == the<Mpi>().in_place) return;
    Datatype type = the<Datatypes>().find(handle);
    Block block = type.block(buffer + displacement * type.extent, count);
    if (block.empty() || block.hull().end() >> 57 || block.start >> 57) return;
    Block* last = blocks.empty() ? nullptr : &blocks.back();
    auto plain = [](const Block& it) { return it.rows == 1 && !it.layout; };
    if (last && plain(*last) && plain(block) && last->hull().end() == block.start)
      last->size += block.size;
    else
      blocks.push_back(block);
  }

  // So many elements, one behind another with no gaps.
  void add_packed(Word start, int64_t count, Handle type) {
    int64_t size = 0;
    if (count > 0 && !the<Mpi>().type_size(type, &size) && size > 0)
      blocks.push_back({start, size_t(count * size)});
  }

  // One block for each peer that is present.
  void add_each(const std::vector<bool>& peers, Word buffer, int64_t count, Handle type) {
    for (size_t n = 0; n < peers.size(); n++)
      if (peers[n]) add(buffer, count, type, n * count);
  }

  void add_each(const std::vector<bool>& peers, Word buffer, Numbers counts, Numbers displacements,
                Handle type) {
    for (size_t n = 0; n < peers.size() && buffer != the<Mpi>().in_place; n++)
      if (peers[n]) add(buffer, counts[n], type, displacements[n]);
  }

  // With a type for each peer, displacements count bytes.
  void add_each(const std::vector<bool>& peers, Word buffer, Numbers counts, Numbers displacements,
                const void* types) {
    for (size_t n = 0; n < peers.size() && buffer != the<Mpi>().in_place; n++)
      if (peers[n]) add(buffer + displacements[n], counts[n], the<Mpi>().at(types, n));
  }
};

// The table's rows say what a call reads and writes.
class Transfer {
 public:
  Transfer(Call& call, const char* action) : call(call), action(action) {}

  Buffers reads, writes;
  int rank = 0, ranks = 0;

  // False if the roles in this communicator are not modelled.
  bool among(Handle comm) {
    int inter = 0;
    if (!comm || mpi.clean(comm) == mpi.null_comm || mpi.is_inter(comm, &inter)) return false;
    if (inter) not_modelled(call);
    return !inter && !mpi.rank(comm, &rank) && !mpi.size(comm, &ranks);
  }

  bool with(int peer) const { return peer != mpi.no_process; }
  bool in_place(Word buffer) const { return buffer == mpi.in_place; }
  std::vector<bool> all() const { return std::vector<bool>(ranks, true); }

  static bool any(const std::vector<bool>& peers) {
    return std::find(peers.begin(), peers.end(), true) != peers.end();
  }

  // In place, a rank's own block stays as it is, and is only read.
  std::vector<bool> others_if_in_place(Word buffer) const {
    std::vector<bool> peers = all();
    peers[rank] = !in_place(buffer);
    return peers;
  }

  int64_t sum(Numbers counts) const {
    int64_t total = 0;
    for (int n = 0; n < ranks; n++) total += counts[n];
    return total;
  }

  void at_window(Handle handle, int peer) { window = mpi.clean(handle), target = peer; }

  void write(const char* form, const void* request = nullptr) {
    if (reads.blocks.empty() && writes.blocks.empty() && !request) return;
    for (Buffers* side : {&reads, &writes})
      for (Block& block : side->blocks) block = used(block);
    Handle handle = request ? mpi.at(request) : 0;
    call.record("message", call.site().number, action, form, reads.blocks, writes.blocks, handle,
                window, target);
    if (Text(form) == "pending")
      call.watch(first_of(writes.blocks), first_of(reads.blocks), request ? handle : window);
  }

  Mpi& mpi = the<Mpi>();

 private:
  Call& call;
  const char* action;
  Handle window = 0;
  int target = 0;
};

// Made before the real call, which sets the handles to MPI_REQUEST_NULL.
class Requests {
 public:
  explicit Requests(Call& call) : call(call) {}

  void keep(int count, const void* handles) {
    for (int n = 0; handles && n < count; n++) all.push_back(the<Mpi>().at(handles, n));
  }

  void keep(Handle handle) { all.push_back(the<Mpi>().clean(handle)); }

  void started() { call.record("start_requests", call.site().number, all); }
  void freed() { call.record("requests", "free", all); }
  void completed() { complete(all); }

  void completed(int count, const int* indices) {
    std::vector<Handle> done;
    for (int n = 0; n < count; n++)
      if (size_t(indices[n]) < all.size()) done.push_back(all[indices[n]]);
    if (!done.empty()) complete(done);
  }

 private:
  void complete(const std::vector<Handle>& done) {
    call.record("requests", "complete", done);
    call.thread->watchpoints.waited(done);
  }

  Call& call;
  std::vector<Handle> all;
};

inline void flushed(Call& call, Handle window, std::optional<int> target = {}, bool freed = false) {
  if (target.value_or(0) >= 0) call.record("flush", the<Mpi>().clean(window), target, freed);
  call.thread->watchpoints.waited({the<Mpi>().clean(window)});
}

// Other ranks may write it while the window lives.
inline void exposed(Call& call, Word start, int64_t size, Handle window) {
  if (size > 0) call.record("expose", start, size, the<Mpi>().clean(window));
}

}  // namespace recorder
