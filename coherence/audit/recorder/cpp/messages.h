// MPI's transfers.
#pragma once
#include "datatypes.h"
#include "requests.h"

namespace recorder {

// An array of int, or of MPI_Count or MPI_Aint.
struct Counts {
  const void* items;
  bool wide;

  Counts(const int* items) : items(items), wide(false) {}
  Counts(const int64_t* items) : items(items), wide(true) {}
  int64_t operator[](size_t n) const { return wide ? ((int64_t*)items)[n] : ((int*)items)[n]; }
};

// The buffers that one call reads, or those that it writes.
struct Buffers {
  static constexpr int ADDRESS_BITS = 57;  // the most that the trace's format allows

  std::vector<Block> blocks;
  Word buffer = 0;  // the argument that they belong to

  std::vector<Block> of(Word argument) const {
    return argument == buffer ? blocks : std::vector<Block>();
  }

  // `displacement` counts elements.
  void add(Word given, int64_t count, Handle handle, int64_t displacement = 0, int64_t offset = 0) {
    if (count <= 0 || given == the<Mpi>().in_place) return;
    buffer = given;
    Datatype type = the<Datatypes>().find(handle);
    Block block = type.block(buffer + offset + displacement * type.extent, count);
    if (block.empty() || block.hull().end() >> ADDRESS_BITS || block.start >> ADDRESS_BITS) return;
    Block* last = blocks.empty() ? nullptr : &blocks.back();
    auto plain = [](const Block& it) { return it.rows == 1 && !it.layout; };
    if (last && plain(*last) && plain(block) && last->hull().end() == block.start)
      last->size += block.size;
    else
      blocks.push_back(block);
  }

  // Adds `count` elements that are packed with no gaps.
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

  void add_each(const std::vector<bool>& peers, Word buffer, Counts counts, Counts displacements,
                Handle type) {
    for (size_t n = 0; n < peers.size() && buffer != the<Mpi>().in_place; n++)
      if (peers[n]) add(buffer, counts[n], type, displacements[n]);
  }

  // With a type for each peer, displacements count bytes.
  void add_each(const std::vector<bool>& peers, Word buffer, Counts counts, Counts displacements,
                const void* types) {
    for (size_t n = 0; n < peers.size() && buffer != the<Mpi>().in_place; n++)
      if (peers[n]) add(buffer, counts[n], the<Mpi>().at(types, n), 0, displacements[n]);
  }
};

// One MPI call that moves data. Its row in table/mpi.py says what it reads and writes.
class Transfer {
 public:
  Transfer(Call& call, const char* action) : call(call), action(action) {}

  Buffers reads, writes;
  int rank = 0, ranks = 0;

  // Returns false for an invalid communicator, and for an intercommunicator (not modelled).
  bool among(Handle comm) {
    int inter = 0;
    if (!comm || mpi.clean(comm) == mpi.null_comm || mpi.is_inter(comm, &inter)) return false;
    if (inter) not_modelled(call);
    return !inter && !mpi.rank(comm, &rank) && !mpi.size(comm, &ranks);
  }

  // With MPI_ANY_SOURCE the order of arrival can vary, so --confirm marks each run as different.
  bool with(int peer) const {
    if (confirming) the<Experiment>().note(call, peer == mpi.any_source ? getpid() : peer);
    return peer != mpi.no_process;
  }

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

  int64_t sum(Counts counts) const {
    int64_t total = 0;
    for (int n = 0; n < ranks; n++) total += counts[n];
    return total;
  }

  void end_one_sided(Handle handle, int peer, const void* request = nullptr) {
    window = mpi.clean(handle);
    target = peer;
    write("pending", request);
    end();
  }

  // Before the real call. Under --confirm, it points these arguments to copies on the host.
  void begin(std::initializer_list<Word*> buffers) {
    call.may_write();
    if (!confirming || is_empty()) return;
    the<Experiment>().before(call);
    if (captures || !(in_allocation(reads) || in_allocation(writes))) return;
    staged = std::make_shared<StagedMessage>();
    for (Word* it : buffers) *it = staged->add(*it, reads.of(*it), writes.of(*it));
    staged->fill();
  }

  // Makes sure that MPI returns a status, which tells how many bytes arrived.
  void keep(Word& status) {
    if (status == mpi.no_status) status = Word(&own_status);
  }

  // Shortens the receive buffer to the bytes that arrived, unless its datatype has gaps.
  void arrived(Word status) {
    int64_t bytes = 0;
    if (writes.blocks.size() != 1 || mpi.elements(status, mpi.byte, &bytes) || bytes < 0) return;
    Block& block = writes.blocks[0];
    if (bytes && block.layout) return;
    block.rows = std::min(block.rows, (bytes + block.size - 1) / block.size);
    block.size = std::min<size_t>(block.size, bytes);
    if (!bytes) writes.blocks.clear();
    if (staged) staged->shorten(writes.blocks);
  }

  void write(const char* form, const void* request = nullptr) {
    if (is_empty() && !request) return;
    for (Buffers* side : {&reads, &writes})
      for (Block& block : side->blocks) block = mark_used(block);
    handle = request ? mpi.at(request) : 0;
    call.record("message", call.site().number, action, form, reads.blocks, writes.blocks, handle,
                window, target);
    written_as = form;
    if (written_as == "persistent" || !the<Settings>().measuring()) return;
    Word waited_by = request ? handle : window;
    if (in_allocation(reads) || in_allocation(writes)) {
      the<Overlaps>().issued({});
      if (written_as == "pending") the<Overlaps>().posted(waited_by, {reads.buffer, writes.buffer});
    }
    if (written_as == "pending")
      call.watch(first_of(writes.blocks), first_of(reads.blocks), waited_by);
  }

  // After the real call, and after `write`.
  void end() {
    if (!confirming || written_as.empty()) return;
    if (staged) staged->request = handle;
    bool receives = handle && !writes.blocks.empty();
    if (receives && written_as == "pending") the<Polls>().posted(handle);
    if (written_as == "persistent") {
      if (Lock lock; receives) the<PersistentReceives>().insert(handle);
      if (!staged) return;
      staged->persistent = true;
      staged->active = false;
      return the<Experiment>().prepared(staged);
    }
    IssuedWork it = staged ? IssuedWork{{}, {}, {}, {staged}} : reading(reads.blocks);
    it.open = written_as == "pending";
    after_work(call, it);
  }

  Mpi& mpi = the<Mpi>();

 private:
  bool is_empty() const { return reads.blocks.empty() && writes.blocks.empty(); }

  static bool in_allocation(const Buffers& side) {
    return !side.blocks.empty() && is_allocated(side.blocks[0].start);
  }

  Call& call;
  const char* action;
  bool confirming = call.confirming();
  std::shared_ptr<StagedMessage> staged;
  Mpi::Status own_status;
  Text written_as;
  Handle handle = 0, window = 0;
  int target = 0;
};

inline void record_flush(Call& call, Handle window, std::optional<int> target = {},
                         bool freed = false) {
  if (target.value_or(0) >= 0) call.record("flush", the<Mpi>().clean(window), target, freed);
  waited(call, {the<Mpi>().clean(window)});
}

// Other ranks may write it while the window lives.
inline void record_window(Call& call, Word start, int64_t size, Handle window) {
  if (size > 0) call.record("expose", start, size, the<Mpi>().clean(window));
}

}  // namespace recorder
