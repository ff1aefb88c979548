// Lists the files that the command writes, including those of the shell that starts it. The list is
// a separate file, since such a process has no trace. This code must be async-signal-safe.
#pragma once
#include <climits>

#include "callers.h"

namespace recorder {

// True if this process has listed it. Once the table is crowded, a path may be listed again.
inline bool is_listed(Text path, bool add) {
  constexpr size_t HASHES = 1 << 16, PROBES = 32;
  static std::atomic<uint64_t> hashes[HASHES];
  uint64_t hash = stable_hash(path) | 1;
  for (size_t probe = 0; probe < PROBES; probe++) {
    auto& entry = hashes[(hash / 2 + probe) % HASHES];
    uint64_t found = entry;
    if (!found && (!add || entry.compare_exchange_strong(found, hash))) return false;
    if (found == hash) return true;
  }
  return false;
}

// An entry is the file's old time in nanoseconds, a space, the path and a zero. Each node has its
// own list, since a shared file system may mix up appends.
inline void add_to_list(Text path, unsigned long long changed) {
  const char* folder = getenv("COHERENCE_AUDIT_TRACES");
  char host[256] = {}, text[PATH_MAX + 32];
  gethostname(host, sizeof host - 1);
  if (!folder || snprintf(text, sizeof text, "%s/written.%s", folder, host) >= PATH_MAX) return;
  int list = syscall(SYS_openat, AT_FDCWD, text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (list < 0) return;
  int size = snprintf(text, sizeof text, "%llu %.*s", changed, int(path.size()), path.data());
  syscall(SYS_write, list, text, size + 1);
  close(list);
}

// Construct it before the real call, while the file still has its old time.
class WrittenPath {
 public:
  WrittenPath(int folder, const char* given) {
    RecorderGuard guard;
    if (!given || !*given || (*given != '/' && !start_at(folder)) || !append(given)) return;
    for (Text start : {"/dev/", "/proc/", "/sys/"})
      if (starts_with(path(), start)) return;
    if (contains(path(), "/__pycache__/") || is_listed(path(), false)) return;
    struct stat file = {};
    syscall(SYS_newfstatat, folder, given, &file, 0);  // `stat` needs glibc 2.33
    changed = std::max<int64_t>(file.st_mtim.tv_sec * 1000000000ll + file.st_mtim.tv_nsec, 0);
    wanted = true;
  }

  // Call it if the real call has succeeded.
  void keep() {
    if (!wanted || is_listed(path(), true)) return;
    RecorderGuard guard;
    add_to_list(path(), changed);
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
