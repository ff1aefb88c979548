// Which files the application writes. A signal handler may open one, so a path waits in fixed
// memory until it can be recorded.
#pragma once
#include <climits>

#include "callers.h"

namespace recorder {

class KeptPaths {
 public:
  // True if it was there. Once the table is crowded, a path may be recorded again.
  bool seen(Text path, bool add) {
    uint64_t hash = stable_hash(path) | 1;
    for (size_t probe = 0; probe < PROBES; probe++) {
      auto& entry = hashes[(hash / 2 + probe) % HASHES];
      uint64_t found = entry;
      if (!found && (!add || entry.compare_exchange_strong(found, hash))) return false;
      if (found == hash) return true;
    }
    return false;
  }

  void keep(Text path, uint64_t changed) {
    size_t start = text_used.fetch_add(path.size());
    if (start + path.size() > sizeof text) return;
    size_t number = count++;
    if (number >= MOST) return;
    path.copy(text + start, path.size());
    kept[number].path = text + start;
    kept[number].changed = changed;
    kept[number].size = path.size();
    waiting = true;
  }

  void record_all() {
    if (!waiting) return;
    waiting = false;
    for (size_t n = 0; n < std::min<size_t>(count, MOST); n++)
      if (size_t size = kept[n].size.exchange(0))
        record("written", std::string(kept[n].path, size), kept[n].changed);
  }

 private:
  static constexpr size_t MOST = 4096, HASHES = 1 << 16, PROBES = 32;

  struct Kept {
    const char* path;
    std::atomic<size_t> size;  // 0 until the rest is there, and once it is recorded
    uint64_t changed;
  };

  std::atomic<uint64_t> hashes[HASHES];
  Kept kept[MOST];
  char text[MOST * 256];
  std::atomic<size_t> count, text_used;
  std::atomic<bool> waiting;
};

inline KeptPaths kept_paths;

inline void record_kept_paths() {
  if (state == RECORDING) kept_paths.record_all();
}

// Make it before the call, while the file still has its old time.
class WrittenPath {
 public:
  WrittenPath(int folder, const char* given) {
    Unnoticed unnoticed;
    if (!given || !*given || (*given != '/' && !start_at(folder)) || !append(given)) return;
    for (Text start : {"/dev/", "/proc/", "/sys/"})
      if (starts_with(path(), start)) return;
    if (contains(path(), "/__pycache__/") || kept_paths.seen(path(), false)) return;
    struct stat file = {};
    syscall(SYS_newfstatat, folder, given, &file, 0);  // `stat` needs glibc 2.33
    changed = std::max<int64_t>(file.st_mtim.tv_sec * 1000000000ll + file.st_mtim.tv_nsec, 0);
    wanted = true;
  }

  // If the call has succeeded.
  void keep() {
    if (!wanted || kept_paths.seen(path(), true)) return;
    Unnoticed unnoticed;
    bool safe = !in_signal_handler();
    if (safe && state == RECORDING) return record("written", std::string(path()), changed);
    kept_paths.keep(path(), changed);
    if (safe) record_kept_paths();  // the trace may have begun meanwhile
  }

 private:
  Text path() const { return {text, size}; }

  bool start_at(int folder) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
    long length = folder == AT_FDCWD ? syscall(SYS_getcwd, text, sizeof text) - 1
                                     : readlink(link, text, sizeof text);
    size = length > 1 ? length : 0;  // the root's slash comes with the next name
    return length > 0 && text[0] == '/';
  }

  // ".." stays, since the name before it may be a link.
  bool append(Text rest) {
    while (!rest.empty()) {
      Text name = rest.substr(0, rest.find('/'));
      rest.remove_prefix(std::min(name.size() + 1, rest.size()));
      if (name.empty() || name == ".") continue;
      if (size + 1 + name.size() > sizeof text) return false;
      text[size++] = '/';
      size += name.copy(text + size, name.size());
    }
    return true;
  }

  char text[PATH_MAX];
  size_t size = 0;
  uint64_t changed = 0;
  bool wanted = false;
};

inline bool flags_write(int flags) {
  bool unnamed = flags & O_DIRECTORY;  // a part of O_TMPFILE
  return (flags & O_ACCMODE) != O_RDONLY && !unnamed && !(flags & O_PATH);
}

inline bool mode_writes(Text mode) {
  return mode.substr(0, mode.find(',')).find_first_of("wa+") != Text::npos;
}

// Null if the mode only reads. A prefix such as "ufs:" names the file system.
inline const char* written_by_mpi(const char* path, int mode) {
  constexpr int READ_ONLY = 2;  // in MPICH and in Open MPI
  if (!path || mode & READ_ONLY) return nullptr;
  const char* end = path + strcspn(path, ":/");
  return *end == ':' ? end + 1 : path;
}

// `Result` is int, or a pointer.
template <class Result, class Real>
[[gnu::noinline]] Word writing(int folder, const char* path, void* caller, Real real) {
  if (!by_application(caller)) return real();
  WrittenPath it(folder, path);
  Word result = real();
  if (std::is_pointer_v<Result> ? result != 0 : int(result) >= 0) it.keep();
  return result;
}

}  // namespace recorder
