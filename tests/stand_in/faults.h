// Faults that a test can switch on, as in STAND_IN_FAULTS="one-gpu lazy-gpu".
#pragma once
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iterator>

namespace stand_in {

enum Fault {
  NO_GPU,
  ONE_GPU,              // RCCL then refuses two ranks with one NCCL_HOSTID, as the real one does
  LAZY_GPU,             // work starts only when the host waits for some, or queries it
  HIDDEN_MEMORY,        // the CPU cannot access device memory
  EARLY_SYNC,           // StreamSynchronize does not wait
  EARLY_HOST_FUNCTION,  // a stream waits at most 20 ms for a host function
  BLOCKING_MEMSET,      // a memset of device memory waits
  SWAPPED_ROWS,         // a 2D copy swaps its last two rows
  LOST_EDGE,            // in a graph, the first node of a branch waits for nothing
  FAST_CLOCK,           // the GPU's clock jumps once a stream has been created
  ROCM_5,               // the attribute IsLargeBar is unknown
  UNSAFE_BLAS,          // two threads inside Matmul abort; in hipBLASLt they can corrupt the heap
};

inline unsigned read_faults() {
  const char* names[] = {"no-gpu",     "one-gpu",             "lazy-gpu",        "hidden-memory",
                         "early-sync", "early-host-function", "blocking-memset", "swapped-rows",
                         "lost-edge",  "fast-clock",          "rocm-5",          "unsafe-blas"};
  const char* rest = getenv("STAND_IN_FAULTS");
  unsigned bits = 0;
  char word[32];
  for (int length; rest && sscanf(rest, "%31s%n", word, &length) == 1; rest += length) {
    auto is_word = [&](const char* name) { return strcmp(name, word) == 0; };
    auto found = std::find_if(std::begin(names), std::end(names), is_word);
    if (found == std::end(names)) {
      fprintf(stderr, "STAND_IN_FAULTS names an unknown fault: %s\n", word);
      abort();
    }
    bits |= 1u << (found - names);
  }
  return bits;
}

inline const unsigned faults = read_faults();

inline bool has(Fault fault) { return faults >> fault & 1; }

}  // namespace stand_in
