// What an event's handle points to.
#pragma once
#include <atomic>

#include "../shared_file.h"
#include "machine.h"

namespace stand_in {

// An interprocess event numbers its records, which streams may reach in any order.
struct SharedRecords {
  static constexpr uint64_t KEPT = 256;
  std::atomic<uint64_t> latest, reached[KEPT];

  bool has_reached(uint64_t number) const { return reached[number % KEPT] >= number; }

  void wait(uint64_t number) const {
    while (!has_reached(number)) usleep(50);
  }
};

struct Record {
  Marks marks;
  std::shared_ptr<Capture> capture;
  SharedRecords* shared;  // never unmapped, since work may point to it
  SharedFile file;
  NodeSet earlier_nodes = {};  // if it was captured

  bool is_captured() const { return capture && !capture->ended; }
};

}  // namespace stand_in
