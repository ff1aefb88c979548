// The recorder's own reads and writes of the application's memory, under --confirm. They use a
// separate stream, so that no delay blocks them.
#pragma once
#include "call.h"
#include "gpu.h"
#include "offload.h"

namespace recorder {

// The contiguous ranges that the block covers, in ascending order.
inline std::vector<Range> runs_of(const Block& block) {
  std::vector<size_t> edges;
  if (Lock lock; block.layout) edges = the<Memory>().layouts[block.layout];
  if (edges.empty()) edges = {0, block.size};
  std::vector<Range> runs;
  for (size_t slice = 0; slice < block.slices; slice++)
    for (size_t row = 0; row < block.rows; row++)
      for (size_t at = 0; at < edges.size(); at += 2) {
        Word start = block.start + slice * block.slice_pitch + row * block.pitch;
        runs.push_back({start + edges[at], edges[at + 1] - edges[at]});
      }
  return runs;
}

class Copier {
 public:
  // Call it before a delay. With a high priority, the stream shares no hardware queue with the
  // application's ordinary streams.
  void create_stream() {
    constexpr int NON_BLOCKING = 1, HIGH = -1;
    if (!stream) check(gpu().create_stream(&stream, NON_BLOCKING, HIGH));
  }

  void read(char* into, Range from) {
    if (is_plain_host_memory(from.start))
      memcpy(into, (void*)from.start, from.size);
    else if (OffloadDevice* device = runtime_for(from.start))
      check(!device->read(into, from));
    else
      check(gpu().copy(Word(into), from.start, from.size, BY_ADDRESS, stream) ||
            gpu().finish(stream));
  }

  std::vector<char> read(Range from) {
    std::vector<char> bytes(from.size);
    read(bytes.data(), from);
    return bytes;
  }

  // The data for each address is at that address plus `shift`. Regular rows need one 2D copy.
  void write(const Block& block, Word shift) {
    std::vector<Range> runs = runs_of(block);
    if (is_plain_host_memory(block.start)) {
      for (Range run : runs) memcpy((void*)run.start, (void*)(run.start + shift), run.size);
      return;
    }
    if (OffloadDevice* device = runtime_for(block.start)) {
      for (Range run : runs) check(!device->write(run, (char*)(run.start + shift)));
      return;
    }
    for (size_t at = 0, rows; at < runs.size(); at += rows) {
      auto [start, size] = runs[at];
      size_t pitch = at + 1 < runs.size() ? runs[at + 1].start - start : 0;
      auto is_row = [&, start = start, size = size](size_t n) {
        return runs[at + n].start == start + n * pitch && runs[at + n].size == size;
      };
      bool even = size <= pitch && pitch < LONGEST_PITCH;
      for (rows = 1; even && at + rows < runs.size() && is_row(rows);) rows++;
      Word from = start + shift;
      check(rows == 1 ? gpu().copy(start, from, size, BY_ADDRESS, stream)
                      : gpu().copy_2d(start, pitch, from, pitch, size, rows, BY_ADDRESS, stream));
    }
    check(gpu().finish(stream));
  }

 private:
  static constexpr size_t LONGEST_PITCH = 1 << 30;

  static void check(int error) {
    if (error) record("spoilt", "copy");
  }

  static Gpu& gpu() { return the<Gpu>(); }

  // Returns null where the recorder's stream must do the copy. On NVIDIA's GPUs, libgomp's own
  // would wait for a delayed queue.
  OffloadDevice* runtime_for(Word address) {
    OffloadDevice* device = nullptr;
    if (Lock lock; Allocation* it = the<Memory>().find(address)) device = it->offload;
    if (device && !device->has_streams) return device;
    create_stream();
    return nullptr;
  }

  Stream stream = NULL_STREAM;
};

}  // namespace recorder
