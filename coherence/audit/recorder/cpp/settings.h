// What `coherence audit` asks for, and which rank this is.
#pragma once
#include "basics.h"

namespace recorder {

inline std::string variable(const char* name) {
  const char* value = getenv(name);
  return value ? value : "";
}

inline std::optional<long> first_number(std::initializer_list<const char*> names) {
  for (const char* name : names)
    if (std::string value = variable(name); isdigit(value[0])) return atol(value.c_str());
  return {};
}

// `ranges` is such as "0-63,128-128".
inline bool among(long number, const char* ranges) {
  for (char* rest = (char*)ranges; *rest; rest += *rest == ',') {
    long first = strtol(rest, &rest, 10);
    if (*rest != '-') return false;
    long last = strtol(rest + 1, &rest, 10);
    if (first <= number && number <= last) return true;
  }
  return false;
}

struct Settings {
  std::string folder = variable("COHERENCE_AUDIT_TRACES");
  std::string delayed_sites = variable("COHERENCE_AUDIT_DELAY");
  std::string plans = variable("COHERENCE_AUDIT_PLANS");
  size_t trace_limit = first_number({"COHERENCE_AUDIT_TRACE_BYTES"}).value_or(0);
  size_t watch_limit = first_number({"COHERENCE_AUDIT_WATCH_BYTES"}).value_or(0);
  long rank = first_number({RANK_VARIABLES}).value_or(0);
  std::optional<long> job_size = first_number({SIZE_VARIABLES});
  bool chosen = !folder.empty() && among(rank, variable("COHERENCE_AUDIT_RANKS").c_str());

  bool confirming() const { return !plans.empty(); }
  bool measuring() const { return delayed_sites.empty() && plans.empty(); }
};

}  // namespace recorder
