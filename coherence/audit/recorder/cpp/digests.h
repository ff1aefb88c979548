// Digests of the application's data, which --confirm compares between runs.
#pragma once
#include "changes.h"
#include "copies.h"
#include "plan.h"

namespace recorder {

// Turns an address in an allocation into a number that is the same in each run. Hold the lock.
inline uint64_t run_independent(Word word) {
  static Memory& memory = the<Memory>();
  Allocation* it = memory.find(word);
  return it ? mix(mix(it->site->key, it->nth), word - it->start) : word;
}

inline uint64_t buffer_id(Word address) {
  Lock lock;
  return run_independent(address);
}

inline uint64_t digest(const char* bytes, size_t size, uint64_t hash = 0) {
  Lock lock;
  size_t at = 0;
  for (; at + sizeof(Word) <= size; at += sizeof(Word))
    hash = mix(hash, run_independent(load<Word>(bytes + at)));
  return stable_hash({bytes + at, size - at}, hash);
}

inline uint64_t digest(const std::vector<Block>& blocks) {
  uint64_t hash = 0;
  for (const Block& block : blocks) {
    std::vector<char> bytes = the<Copier>().read(block.hull());
    for (Range run : runs_of(block)) hash = digest(&bytes[run.start - block.start], run.size, hash);
  }
  return hash;
}

struct AllocationDigest {
  static constexpr size_t SMALLEST_BLOCK = 64, CHUNK = 1 << 24;

  uint32_t site;
  uint64_t nth;
  size_t block_size;
  std::vector<uint64_t> blocks;

  AllocationDigest(const Allocation& it, size_t most_blocks) : site(it.site->number), nth(it.nth) {
    for (block_size = SMALLEST_BLOCK; block_size * most_blocks < it.size;) block_size *= 2;
    blocks.resize((it.size + block_size - 1) / block_size);
    static std::vector<char> bytes;
    for (size_t start = 0; start < it.size; start += CHUNK) {
      size_t size = std::min(CHUNK, it.size - start);
      if (bytes.size() < size) bytes.resize(size);
      the<Copier>().read(bytes.data(), {it.start + start, size});
      for (size_t at = 0; at < size; at += block_size) {
        uint64_t& block = blocks[(start + at) / block_size];
        block = digest(&bytes[at], std::min(block_size, size - at), block);
      }
    }
  }

  void pack(Packer& out) const { out.array(site, nth, block_size, blocks); }
};

// The blocks of one allocation that differ. The edges are byte offsets into its array of digests.
struct ChangedBlocks {
  uint32_t site;
  size_t block_size;
  std::vector<size_t> edges;

  void pack(Packer& out) const { out.array(site, block_size, edges); }
};

inline std::vector<ChangedBlocks> changed_blocks(const std::vector<AllocationDigest>& before,
                                                 const std::vector<AllocationDigest>& after) {
  std::vector<ChangedBlocks> found;
  for (size_t n = 0; n < before.size() && before.size() == after.size(); n++) {
    const auto &old = before[n].blocks, &now = after[n].blocks;
    if (old.size() != now.size() || old == now) continue;
    Change change({0, old.size() * sizeof old[0]}, (char*)old.data(), (char*)now.data());
    found.push_back({before[n].site, before[n].block_size, change.edges});
  }
  return found;
}

// Digests all memory that the open pairs can reach. Hold the sampler's mutex, which blocks frees.
inline std::vector<AllocationDigest> digest_memory(size_t most_blocks) {
  std::vector<const Allocation*> chosen;
  {
    Lock lock;
    for (auto& [start, it] : the<Memory>().live)
      if (the<Plan>().allocations.count(it.site->key) && can_read(it)) chosen.push_back(&it);
  }
  std::vector<AllocationDigest> all;
  for (const Allocation* it : chosen) all.emplace_back(*it, most_blocks);
  return all;
}

}  // namespace recorder
