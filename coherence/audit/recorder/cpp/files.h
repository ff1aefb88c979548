// Calls such as `write` and `fread`, on memory that the runtime allocated.
#pragma once
#include <sys/uio.h>

#include <climits>

#include "before_work.h"

namespace recorder {

enum FileDirection { FROM_FILE, TO_FILE };

// Caches a range between two allocations. It is valid until the next traced call or allocation.
struct FreeRange {
  Word start, end;
  Key key;
  size_t allocated;
};

inline THREAD_LOCAL FreeRange last_free = {};

// A quick filter that needs no lock. It rejects nearly all of the application's other buffers.
inline bool may_be_allocated(Word address) {
  Memory& memory = the<Memory>();
  auto read = [](auto& shared) { return __atomic_load_n(&shared, __ATOMIC_RELAXED); };
  if (address < read(memory.lowest) || address >= read(memory.highest)) return false;
  bool current = last_free.key == latest_key && last_free.allocated == read(memory.bytes);
  return !current || address < last_free.start || address >= last_free.end;
}

inline bool lies_in_allocation(Word address) {
  Lock lock;
  Memory& memory = the<Memory>();
  if (memory.find(address)) return true;
  auto after = memory.live.upper_bound(address);
  Word start = after == memory.live.begin() ? 0 : std::prev(after)->second.end();
  Word end = after == memory.live.end() ? ~Word(0) : after->first;
  last_free = {start, end, latest_key, memory.bytes};
  return false;
}

// Its scope includes the real call, so that a memcpy inside fwrite counts as no watchpoint hit.
class FileCall {
 public:
  FileCall(Function& function, void* caller, FileDirection direction, const iovec* parts, int count)
      : direction(direction), parts(parts), count(count) {
    {
      RecorderGuard guard;
      // A handler may have interrupted malloc, which recording needs.
      if (role_of(caller) == FOREIGN || in_signal_handler()) return;
      auto known = [](const iovec& it) { return lies_in_allocation(Word(it.iov_base)); };
      if (std::none_of(parts, parts + count, known) || !from_application(caller)) return;
    }
    ErrnoGuard errno_guard;
    call.emplace(function, caller);
    if (!*call || direction == TO_FILE) return;
    call->may_write();
    if (the<Settings>().confirming()) the<Experiment>().before(*call);
  }

  ~FileCall() {
    if (!call) return;
    ErrnoGuard errno_guard;
    call.reset();
  }

  void moved(size_t bytes) {
    if (!call || !*call) return;
    ErrnoGuard errno_guard;
    std::vector<Block> blocks;
    for (const iovec* it = parts; it < parts + count && bytes; it++) {
      Block block{Word(it->iov_base), std::min(bytes, it->iov_len)};
      bytes -= block.size;
      if (block.size && lies_in_allocation(block.start)) blocks.push_back(mark_used(block));
    }
    if (blocks.empty()) return;
    std::vector<Block> reads, writes;
    (direction == TO_FILE ? reads : writes) = blocks;
    call->record("file", call->site().number, reads, writes);
    the<Overlaps>().issued({});
    after_work(*call, reading(reads));
  }

 private:
  FileDirection direction;
  const iovec* parts;
  int count;
  std::optional<Call> call;
};

// The real call returns how many items of `item` bytes it has moved.
template <class Real>
Word file_call(Function& function, void* caller, FileDirection direction, const iovec* parts,
               int count, Real real, size_t item = 1) {
  if (depth || state != RECORDING || !parts || count < 0 || count > IOV_MAX) return real();
  auto suspect = [](const iovec& it) { return may_be_allocated(Word(it.iov_base)); };
  if (std::none_of(parts, parts + count, suspect)) return real();
  FileCall call(function, caller, direction, parts, count);
  ssize_t items = real();
  if (items > 0) call.moved(items * item);
  return items;
}

template <class Real>
Word file_call(Function& function, void* caller, FileDirection direction, void* buffer, Real real,
               size_t item = 1) {
  iovec whole{buffer, SIZE_MAX};
  return file_call(function, caller, direction, &whole, 1, real, item);
}

}  // namespace recorder
