// This rank's plan for one run of --confirm. coherence/audit/confirm/plan.py writes the file.
#pragma once
#include "call.h"

namespace recorder {

// Identifies a call in every run: it is the nth call of its thread from one site.
struct CallId {
  uint32_t thread;
  Site* site;
  uint64_t nth;

  template <class... T>
  void record(const char* kind, const T&... fields) const {
    recorder::record(kind, thread, site->number, nth, fields...);
  }
};

class Plan {
 public:
  enum Action : uint64_t { PLAN_ACTIONS };

  Plan() {
    auto& settings = the<Settings>();
    std::string path = settings.plans + "/plan-" + std::to_string(settings.rank);
    int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    struct {
      uint64_t thread, site, nth, action, number;
    } row;
    while (read(file, &row, sizeof row) == sizeof row) {
      if (row.action == DIGEST_ALLOCATION) allocations.insert(row.site);
      rows[{row.thread, row.site, row.nth, row.action}].push_back(row.number);
    }
    if (file >= 0) close(file);
  }

  // The numbers of the plan's rows for this call and this action.
  std::vector<uint64_t> of(const CallId& call, Action action) const {
    auto found = rows.find({call.thread, call.site->key, call.nth, action});
    return found == rows.end() ? std::vector<uint64_t>() : found->second;
  }

  bool has(const CallId& call, Action action) const { return !of(call, action).empty(); }

  std::set<uint64_t> allocations;  // by the keys of their sites

 private:
  std::map<std::array<uint64_t, 4>, std::vector<uint64_t>> rows;
};

}  // namespace recorder
