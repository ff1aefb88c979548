// Launches of kernels, of graphs, and of a library's product.
#pragma once
#include "delays.h"
#include "kernels.h"
#include "sampling.h"

namespace recorder {

struct Dim3 {
  uint32_t x, y, z;
};

// hipLaunchConfig_t and cudaLaunchConfig_t.
struct LaunchConfig {
  Dim3 grid, block;
  size_t shared_bytes;
  Stream stream;
};

// HIP_LAUNCH_CONFIG.
struct ModuleLaunchConfig {
  Dim3 grid, block;
  uint32_t shared_bytes;
  Stream stream;
};

// Made before the real call.
class Launch {
 public:
  explicit Launch(Call& call) : call(call) {}

  void kernel(Word function, void** arguments, Stream on) {
    scan(the<Kernels>().find(call, function, false), arguments);
    begin(on);
  }

  void module_kernel(Word function, void** arguments, void** extra, Stream on) {
    constexpr Word BUFFER = 1, SIZE = 2;
    scan(the<Kernels>().find(call, function, true), arguments);
    if (!arguments && extra && Word(extra[0]) == BUFFER && Word(extra[2]) == SIZE && extra[3])
      scan(extra[1], load<uint32_t>(extra[3]));  // some callers give an int
    begin(on);
  }

  void graph(Word executable, Stream on) {
    graph_handle = executable;
    begin(on);
  }

  void product(std::initializer_list<Word> buffers, Stream on) {
    scan(buffers.begin(), buffers.size() * sizeof(Word));
    begin(on);
  }

  void end(bool launched) {
    Sampler& sampler = the<Sampler>();
    std::optional<Sample> sample;
    if (sampled && launched) sample = sampler.finish(call.site());
    if (launched)
      call.record("launch", call.site().number, stream, kernel_number, graph_handle, pointers,
                  sample);
    if (sampled) sampler.mutex.unlock();
    if (sample)
      watch(*sample);
    else if (sampled && launched)
      watch_pointers();
  }

 private:
  void scan(const Kernel& kernel, void** arguments) {
    kernel_number = kernel.number;
    if (!kernel.sizes || !arguments) return;
    for (size_t n = 0; n < kernel.sizes->size(); n++) scan(arguments[n], (*kernel.sizes)[n]);
  }

  // A struct or a lambda may hold a pointer in any word.
  void scan(const void* bytes, size_t size) {
    if (bytes) given.add((const char*)bytes, size);
    if (size < sizeof(Word) || !bytes) return;
    Lock lock;
    Memory& memory = the<Memory>();
    for (size_t at = 0; at + sizeof(Word) <= size; at += sizeof(Word)) {
      Word word = memory.unaliased(load<Word>((const char*)bytes + at));
      if (memory.knows(word)) pointers.push_back(word);
    }
  }

  void begin(Stream on) {
    stream = call.stream(on);
    before_work(call, on);
    if (the<Settings>().forcing()) return;
    Word names[] = {call.site().number, kernel_number, graph_handle};
    Text all((const char*)pointers.data(), pointers.size() * sizeof(Word));
    uint64_t key = stable_hash(all, stable_hash(bytes_of(names)));
    sampled = the<Sampler>().begin(call.site(), key, given, pointers, stream);
  }

  void watch(const Sample& sample) {
    int left = 4;
    for (auto& [piece, slack, edges] : sample.changes) {
      if (edges.empty() || (!piece.on_host && left-- <= 0)) continue;
      Word middle = piece.start + edges[edges.size() / 4 * 2];
      call.watch({piece.start + edges[0], piece.start + edges.back() - 1, middle}, true, stream);
    }
    call.site().watched++;
  }

  // The kernel still runs, perhaps because it waits for the CPU.
  void watch_pointers() {
    for (Word pointer : pointers) {
      Word last = 0;
      {
        Lock lock;
        if (Allocation* it = the<Memory>().find(pointer); it && it->on_host) last = it->end() - 1;
      }
      if (last) call.watch({pointer + (last - pointer) / 2, pointer, last}, true, stream);
    }
  }

  Call& call;
  Stream stream = NULL_STREAM;
  uint32_t kernel_number = 0;
  Word graph_handle = 0;
  Arguments given;
  std::vector<Word> pointers;
  bool sampled = false;
};

}  // namespace recorder
