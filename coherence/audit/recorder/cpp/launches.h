// Launches of kernels, of graphs, and of a library's matrix products.
#pragma once
#include "before_work.h"
#include "kernel_watch.h"
#include "kernels.h"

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

// The scope of one launch. Construct it before the real call.
class LaunchScope {
 public:
  // The grid counts as an argument, since it also affects which bytes are written.
  explicit LaunchScope(Call& call, Dim3 grid = {}) : call(call) {
    given.add((const char*)&grid, sizeof grid);
  }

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
    if (!launched) return;
    KernelWatch kernel(call, stream, key, pointers);
    if (sample) {
      kernel.remember(*sample);
      call.thread->drained.insert(stream);
    }
    if (sampled && !sample)
      kernel.watch_running_kernel();
    else if (call.watching_is_due() || sample || probe)
      kernel.watch(probe);
    if (the<Settings>().confirming()) after_work(call, {stream, {}, pointers});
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
      // A plain pointer argument counts even if it points to memory from malloc, as on an APU.
      if (memory.knows(word) || (size == sizeof(Word) && is_address(word)))
        pointers.push_back(word);
      if (Word start = memory.start_after(word)) pointers.push_back(start);
    }
  }

  void begin(Stream on) {
    stream = call.stream(on);
    Site& site = call.site();
    before_work(call, on, &site, pointers);
    if (!the<Settings>().measuring()) return;
    key = launch_key(site, kernel_number, graph_handle, pointers);
    if (probe_is_due(site))
      probe = Delay::start(stream, Delay::Time(DELAY_MS));
    else
      sampled = the<Sampler>().begin(site, key, given, pointers, stream);
  }

  // A poll and an early read look alike once the kernel is done. Under a delay, only a poll waits.
  static bool probe_is_due(Site& site) {
    constexpr uint64_t MAX_PROBES = 4;
    if (captures || !site.read_early) return false;
    Lock lock;
    return site.probes++ < MAX_PROBES;
  }

  Call& call;
  Stream stream = NULL_STREAM;
  uint32_t kernel_number = 0;
  Word graph_handle = 0;
  Arguments given;
  std::vector<Word> pointers;
  uint64_t key = 0;
  bool sampled = false;
  std::shared_ptr<Delay> probe;
};

}  // namespace recorder
