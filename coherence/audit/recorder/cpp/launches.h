// Launches of kernels, of graphs, and of a library's matrix products.
#pragma once
#include "before_work.h"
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
    if (sample) {
      remember(*sample);
      call.thread->drained.insert(stream);
    }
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
    Word names[] = {site.number, kernel_number, graph_handle};
    Text all((const char*)pointers.data(), pointers.size() * sizeof(Word));
    key = stable_hash(all, stable_hash(bytes_of(names)));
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

  void remember(const Sample& sample) {
    constexpr size_t MAX_TARGETS = 8;
    std::vector<WatchTarget> on_host, on_device;
    for (auto& [piece, slack, edges] : sample.changes) {
      if (edges.empty()) continue;
      Word middle = piece.start + edges[edges.size() / 4 * 2];
      WatchTarget target{{piece.start + edges[0], piece.start + edges.back() - 1, middle}, true};
      bool in_host = in_host_memory(piece.start);
      if (in_host || edges.back() - edges[0] <= sizeof(Word)) target.launch = &call.site();
      (in_host ? on_host : on_device).push_back(target);
    }
    on_host.insert(on_host.end(), on_device.begin(), on_device.end());
    on_host.resize(std::min(on_host.size(), MAX_TARGETS));
    Lock lock;
    if (!on_host.empty()) the<Sampler>().stats(key).written = on_host;
  }

  // Watches what the kernel was seen to write. At its other pointers into host memory it watches
  // only stores, unless the allocation is one word (probably a result) or was not fully sampled.
  void watch() {
    std::vector<WatchTarget> targets;
    Site& site = call.site();
    {
      Lock lock;
      Memory& memory = the<Memory>();
      for (WatchTarget target : the<Sampler>().stats(key).written)
        if (memory.find(target.bytes[0])) targets.push_back(target);
      for (Word pointer : pointers) {
        Allocation* owner = memory.find(pointer);
        auto covers = [&](WatchTarget& it) { return it.bytes[0] - pointer < sizeof(Word); };
        if (!in_host_memory(pointer)) continue;
        if (std::any_of(targets.begin(), targets.end(), covers)) continue;
        bool large = owner && owner->size > the<Settings>().watch_limit / 2;
        bool loads_too = owner && (owner->size <= sizeof(Word) || large || site.timeouts);
        targets.push_back({{pointer, pointer, pointer}, loads_too});
      }
      for (Word pointer : pointers)
        if (may_have_kept_its_value(pointer, targets))
          targets.emplace_back(WatchTarget{{pointer, pointer, pointer}, true}).spare = true;
    }
    for (WatchTarget& target : targets)
      if (target.launch) target.probe = probe;
    call.watch(targets, stream);
  }

  // Whether this is an array's first element, which the kernel may have rewritten unchanged.
  static bool may_have_kept_its_value(Word pointer, const std::vector<WatchTarget>& targets) {
    Memory& memory = the<Memory>();
    bool writes_there = false;
    for (const WatchTarget& it : targets) {
      if (it.written && it.bytes[0] - pointer < sizeof(int)) return false;
      writes_there |= it.launch && memory.find(it.bytes[0]) == memory.find(pointer);
    }
    return writes_there && in_host_memory(pointer);
  }

  // For a kernel that outlasted its sample, and so may be waiting for the CPU.
  void watch_running_kernel() {
    std::vector<WatchTarget> targets;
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
  uint64_t key = 0;  // shared by identical launches
  bool sampled = false;
  std::shared_ptr<Delay> probe;
};

}  // namespace recorder
