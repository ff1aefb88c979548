// Finds the bytes that an MPI datatype covers, by letting MPI unpack into a buffer of zeros.
#pragma once
#include "mpi_abi.h"

namespace recorder {

struct Datatype {
  int64_t first = 0, span = 0, extent = 0;  // `span` runs from its first byte to its last
  uint32_t layout = 0;

  Block block(Word buffer, int64_t count) const {
    Word start = buffer + first + std::min<int64_t>(extent, 0) * (count - 1);
    if (!layout && span == extent) return {start, size_t(span * count)};
    return {start, size_t(span), size_t(count), size_t(std::abs(extent)), 1, 0, layout};
  }
};

class Datatypes {
 public:
  Datatype find(Handle handle) {
    Mpi& mpi = the<Mpi>();
    handle = mpi.clean(handle);
    {
      Lock lock;
      if (auto found = known.find(handle); found != known.end()) return found->second;
    }
    Datatype type;
    int64_t size = 0, lower_bound;
    if (!handle || handle == mpi.null_type || mpi.type_size(handle, &size) || size <= 0)
      return type;
    mpi.extent(handle, &lower_bound, &type.extent);
    mpi.true_extent(handle, &type.first, &type.span);
    if (size != type.span) type.layout = numbered(edges(handle, type, size));
    Lock lock;
    return known[handle] = type;
  }

  void forget(Handle handle) {
    Lock lock;
    known.erase(handle);
  }

 private:
  static constexpr int64_t MAX_BYTES = 1 << 24, MAX_SPAN = 1ll << 36;
  static constexpr size_t MAX_RUNS = 1 << 17;

  // Returns nothing if the type is too large. Only the pages that MPI writes use any memory.
  static std::vector<size_t> edges(Handle handle, const Datatype& type, int64_t size) {
    if (size > MAX_BYTES || type.span > MAX_SPAN) return {};
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, position = 0;
    char* mask = (char*)mmap(0, type.span, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (mask == MAP_FAILED) return {};
    madvise(mask, type.span, MADV_NOHUGEPAGE);
    std::vector<char> ones(size, -1);
    Mpi& mpi = the<Mpi>();
    mpi.unpack(ones.data(), size, &position, Word(mask) - type.first, 1, handle, mpi.self);

    size_t page = getpagesize(), span = type.span;
    std::vector<unsigned char> touched((span + page - 1) / page);
    std::vector<size_t> found;
    int64_t covered = 0;
    mincore(mask, span, touched.data());
    for (size_t n = 0; n < touched.size() && found.size() <= 2 * MAX_RUNS; n++) {
      if (!(touched[n] & 1)) continue;
      char* end = mask + std::min((n + 1) * page, span);
      for (char* at = mask + n * page; (at = (char*)memchr(at, -1, end - at));) {
        size_t start = at - mask;
        at = std::find(at, end, 0);
        covered += at - mask - start;
        if (!found.empty() && found.back() == start)
          found.pop_back();
        else
          found.push_back(start);
        found.push_back(at - mask);
      }
    }
    munmap(mask, span);
    return covered == size ? found : std::vector<size_t>();
  }

  // Equal layouts share a number, since codes create and free the same type in every time step.
  uint32_t numbered(const std::vector<size_t>& edges) {
    Lock lock;
    Text bytes((const char*)edges.data(), edges.size() * sizeof(size_t));
    uint32_t& number = layouts[stable_hash(bytes)];
    if (number) return number;
    record("layout", number = layouts.size(), edges);
    if (the<Settings>().confirming()) the<Memory>().layouts[number] = edges;
    return number;
  }

  std::unordered_map<Handle, Datatype> known;
  std::unordered_map<uint64_t, uint32_t> layouts;
};

}  // namespace recorder
