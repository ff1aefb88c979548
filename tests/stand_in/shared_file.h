// Memory that another process of this user can map, for as long as its owner keeps the file open.
#pragma once
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <string>

namespace stand_in {

struct SharedFile {
  int process, file;
  size_t size;

  static SharedFile create(size_t size) {
    int file = memfd_create("stand-in", MFD_CLOEXEC);
    return {getpid(), ftruncate(file, size) == 0 ? file : -1, size};
  }

  // Null on failure.
  void* map(void* over = nullptr) const {
    std::string path = "/proc/" + std::to_string(process) + "/fd/" + std::to_string(file);
    int own = open(path.c_str(), O_RDWR | O_CLOEXEC);
    if (own < 0) return nullptr;
    int flags = over ? MAP_SHARED | MAP_FIXED : MAP_SHARED;
    void* start = mmap(over, size, PROT_READ | PROT_WRITE, flags, own, 0);
    close(own);
    return start == MAP_FAILED ? nullptr : start;
  }
};

}  // namespace stand_in
