// Under --confirm, MPI works on host copies of GPU buffers. The recorder then decides when a
// message is read and when it is delivered, and no wait inside MPI can preserve the order.
#pragma once
#include "digests.h"
#include "mpi_abi.h"

namespace recorder {

// The buffers of one MPI call, or of one persistent request.
class StagedMessage {
 public:
  ~StagedMessage() {
    for (Copy& it : copies) munmap((void*)(it.allocation.start + it.shift), it.allocation.size);
  }

  // Gives the address to hand to MPI in place of `buffer`, whose blocks these are. The copy is as
  // large as the allocation, but only the pages that are used take memory.
  Word add(Word buffer, const std::vector<Block>& read, const std::vector<Block>& written) {
    for (Copy& it : copies)
      if (it.buffer == buffer) return buffer + it.shift;
    Copy it{buffer, {}, 0, read, written};
    it.blocks.insert(it.blocks.end(), written.begin(), written.end());
    if (!find_allocation(it)) return buffer;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* pages = mmap(nullptr, it.allocation.size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (pages == MAP_FAILED) return buffer;
    it.shift = Word(pages) - it.allocation.start;
    copies.push_back(it);
    reads.insert(reads.end(), read.begin(), read.end());
    writes.insert(writes.end(), written.begin(), written.end());
    return buffer + it.shift;
  }

  // It also fills the receive buffers, since a message may be shorter than its buffer.
  void fill() {
    for (Copy& it : copies)
      for (Block& block : it.blocks)
        the<Copier>().read((char*)(block.start + it.shift), block.hull());
    sent = digest(reads);
    active = true;
  }

  void deliver() {
    for (Copy& it : copies)
      for (Block& block : it.written) the<Copier>().write(block, it.shift);
  }

  // A blocking receive writes only as much as has arrived.
  void shorten(const std::vector<Block>& arrived) {
    if (writes.size() != 1 || arrived.size() > 1) return;
    for (Copy& it : copies)
      if (!it.written.empty()) it.written = arrived;
    writes = arrived;
  }

  std::vector<Block> reads, writes;
  uint64_t sent = 0;  // the digest of what it has read
  Handle request = 0;
  bool persistent = false, active = false;
  CallId call = {};       // the call that started it
  uint64_t sequence = 0;  // the digest of the calls before that one

 private:
  struct Copy {
    Word buffer;
    Range allocation;
    Word shift;
    std::vector<Block> blocks, written;
  };

  // False unless all its blocks lie in one allocation, and have exact bytes.
  static bool find_allocation(Copy& it) {
    Lock lock;
    Memory& memory = the<Memory>();
    Allocation* owner = it.blocks.empty() ? nullptr : memory.find(it.blocks[0].start);
    for (Block& block : it.blocks) {
      if (!owner || block.start < owner->start || block.hull().end() > owner->end()) return false;
      if (block.layout && memory.layouts[block.layout].empty()) return false;
    }
    if (owner) it.allocation = *owner;
    return owner;
  }

  std::vector<Copy> copies;
};

// Delivers a message during a delay. The old bytes are then restored until the application's own
// wait, so that only the delayed work sees the other order.
class EarlyDelivery {
 public:
  explicit EarlyDelivery(StagedMessage& message) : message(message) {
    for (Block& block : message.writes) old.push_back(the<Copier>().read(block.hull()));
    message.deliver();
  }

  // Call it once all early messages have been delivered.
  void note_bytes() { delivered = digest(message.writes); }
  bool was_overwritten() const { return digest(message.writes) != delivered; }

  void take_back() {
    for (size_t n = 0; n < old.size(); n++)
      the<Copier>().write(message.writes[n], Word(old[n].data()) - message.writes[n].start);
  }

  StagedMessage& message;

 private:
  std::vector<std::vector<char>> old;
  uint64_t delivered = 0;
};

}  // namespace recorder
