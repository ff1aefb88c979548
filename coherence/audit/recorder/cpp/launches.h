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
  // Another grid may write other bytes, as another argument may.
  explicit Launch(Call& call, Dim3 grid = {}) : call(call) {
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
    if (sample) remember(*sample), call.thread->drained.insert(stream);
    if (sampled && !sample)
      watch_running_kernel();
    else if (call.watching_is_due() || sample || probe)
      watch();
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
      // An argument of its own counts even if it leads to memory from malloc, as on an APU.
      if (memory.knows(word) || (size == sizeof(Word) && is_address(word))) pointers.push_back(word);
      if (Word start = memory.start_after(word)) pointers.push_back(start);
    }
  }

  void begin(Stream on) {
    stream = call.stream(on);
    Site& site = call.site();
    before_work(call, on, &site, pointers);
    if (!the<Settings>().measuring()) return;
    Word names[] = {site.number, kernel_number, graph_handle};
    Text all((const char*)pointers.data(), pointers.size() * sizeof(Word));
    key = stable_hash(all, stable_hash(bytes_of(names)));
    if (probe_is_due(site))
      probe = Gate::close(stream, Gate::Time(DELAY_MS));
    else
      sampled = the<Sampler>().begin(site, key, given, pointers, stream);
  }

  // A poll and an early read look alike once the kernel is done. Behind a gate, only a poll waits.
  static bool probe_is_due(Site& site) {
    constexpr uint64_t MAX_PROBES = 4;
    if (captures || !site.read_early) return false;
    Lock lock;
    return site.probes++ < MAX_PROBES;
  }

  void remember(const Sample& sample) {
    constexpr size_t MOST = 8;
    std::vector<Target> on_host, on_device;
    for (auto& [piece, slack, edges] : sample.changes) {
      if (edges.empty()) continue;
      Word middle = piece.start + edges[edges.size() / 4 * 2];
      Target target{{piece.start + edges[0], piece.start + edges.back() - 1, middle}, true};
      bool in_host = in_host_memory(piece.start);
      if (in_host || edges.back() - edges[0] <= sizeof(Word)) target.launch = &call.site();
      (in_host ? on_host : on_device).push_back(target);
    }
    on_host.insert(on_host.end(), on_device.begin(), on_device.end());
    on_host.resize(std::min(on_host.size(), MOST));
    Lock lock;
    if (!on_host.empty()) the<Sampler>().alike(key).written = on_host;
  }

  // What it was seen to write. At its other pointers into host memory, only a store is sure to
  // conflict. But one word alone is most likely a result, and samples may have missed the writes.
  void watch() {
    std::vector<Target> targets;
    Site& site = call.site();
    {
      Lock lock;
      Memory& memory = the<Memory>();
      for (Target target : the<Sampler>().alike(key).written)
        if (memory.find(target.bytes[0])) targets.push_back(target);
      for (Word pointer : pointers) {
        Allocation* home = memory.find(pointer);
        auto covers = [&](Target& it) { return it.bytes[0] - pointer < sizeof(Word); };
        if (!in_host_memory(pointer) || std::any_of(targets.begin(), targets.end(), covers)) continue;
        bool large = home && home->size > the<Settings>().watch_limit / 2;
        bool loads_too = home && (home->size <= sizeof(Word) || large || site.timeouts);
        targets.push_back({{pointer, pointer, pointer}, loads_too});
      }
      for (Word pointer : pointers)
        if (may_have_kept_its_value(pointer, targets))
          targets.emplace_back(Target{{pointer, pointer, pointer}, true}).spare = true;
    }
    for (Target& target : targets)
      if (target.launch) target.probe = probe;
    call.watch(targets, stream);
  }

  // The first element of an array in host memory, whose others the kernel was seen to write.
  static bool may_have_kept_its_value(Word pointer, const std::vector<Target>& targets) {
    Memory& memory = the<Memory>();
    bool writes_there = false;
    for (const Target& it : targets) {
      if (it.written && it.bytes[0] - pointer < sizeof(int)) return false;
      writes_there |= it.launch && memory.find(it.bytes[0]) == memory.find(pointer);
    }
    return writes_there && in_host_memory(pointer);
  }

  // Perhaps it waits for the CPU.
  void watch_running_kernel() {
    std::vector<Target> targets;
    for (Word pointer : pointers) {
      Lock lock;
      Allocation* it = the<Memory>().find(pointer);
      if (!it) continue;
      Word last = it->end() - 1, middle = pointer + (last - pointer) / 2;
      targets.push_back({{pointer, pointer, pointer}, true});
      targets.push_back({{middle, last, middle}, true});
    }
    call.watch(targets, stream);
  }

  Call& call;
  Stream stream = NULL_STREAM;
  uint32_t kernel_number = 0;
  Word graph_handle = 0;
  Arguments given;
  std::vector<Word> pointers;
  uint64_t key = 0;  // of the launches like this one
  bool sampled = false;
  std::shared_ptr<Gate> probe;
};

}  // namespace recorder
