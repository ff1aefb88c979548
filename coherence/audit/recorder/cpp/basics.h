// What all parts of the recorder share. It includes no header of a GPU runtime or of MPI, so one
// build serves HIP and CUDA, and MPICH and Open MPI.
#pragma once
#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <unordered_map>
#include <vector>

#define EXPORT extern "C" __attribute__((visibility("default")))
// With any other model, the first access of a thread-local variable can call malloc.
#define THREAD_LOCAL thread_local __attribute__((tls_model("initial-exec")))

namespace recorder {

using Word = uintptr_t;  // an address or a handle
using Stream = Word;
using Event = Word;
using Text = std::string_view;

enum Api { NO_API, HIP, CUDA };
inline std::atomic<Api> process_api{NO_API};

inline std::string runtime_name(const char* function) {
  return (process_api == HIP ? "hip" : "cuda") + std::string(function);
}

// A singleton that is made on first use and never destroyed, since calls can arrive before
// constructors run and after destructors have run.
template <class T>
T& the() {
  static T* it = new T;
  return *it;
}

// Guards all shared tables. Never call the dynamic loader while holding it: that can deadlock.
struct Lock : std::lock_guard<std::recursive_mutex> {
  Lock() : lock_guard(the<std::recursive_mutex>()) {}
};

// While this is above 0, the thread's calls are not the application's own, and are not recorded.
inline THREAD_LOCAL int depth = 0;

struct InRecorder {
  InRecorder() { depth++; }
  ~InRecorder() { depth--; }
};

// The scope of a real call that runs the application's own code, such as its callbacks.
struct InApplication {
  InApplication() { depth--; }
  ~InApplication() { depth++; }
};

// Starts a thread of the recorder's own. Returns false if the system allows no more threads.
template <class Work>
bool start_thread(Work work) {
  sigset_t all, before;  // leave signals to the application's threads
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  bool started = true;
  try {
    std::thread([work] {
      InRecorder inside;
      work();
    }).detach();
  } catch (const std::system_error&) {
    started = false;
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return started;
}

inline bool starts_with(Text text, Text start) { return text.substr(0, start.size()) == start; }

inline bool contains(Text text, Text part) { return text.find(part) != Text::npos; }

template <class T>
T load(const void* address) {
  T value;
  memcpy(&value, address, sizeof value);
  return value;
}

// FNV-1a, which is the same in every build.
inline uint64_t stable_hash(Text bytes, uint64_t hash = 0xcbf29ce484222325) {
  for (unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

// Adds a word to a hash. To spread a lone value over all 64 bits, apply it twice.
inline uint64_t mix(uint64_t hash, uint64_t word = 0) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

template <class T>
Text bytes_of(const T& value) {
  return {(const char*)&value, sizeof value};
}

// Selects the first few occurrences of an event, and then exponentially fewer.
struct Backoff {
  uint64_t seen = 0, next = 1;

  bool due() { return ++seen >= next; }

  // After the `first` occurrences, it skips a `part`-th of the count so far.
  void taken(uint64_t first = 4, uint64_t part = 1) {
    next = seen + (seen < first ? 1 : seen / part);
  }
};

}  // namespace recorder
