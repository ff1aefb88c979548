// The trace file; audit/trace/read.py has its format. It is a shared mapping, so all that was
// written survives a crash or a kill.
#pragma once
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <cstdio>

#include "packing.h"
#include "settings.h"

namespace recorder {

enum State { WAITING, RECORDING, OFF };
inline std::atomic<State> state{WAITING};

class Trace {
 public:
  Trace() {
    for (uint32_t byte = 0; byte < 256; byte++) {
      uint32_t crc = byte;
      for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
      crc_table[byte] = crc;
    }
  }

  bool open(const std::string& path) {
    file = ::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file < 0 || !grow(0)) return false;
    put(TRACE_HEADER);
    owner = getpid();
    return true;
  }

  pid_t owner = 0;  // the child of a vfork shares this memory

  // A short record that has been written before takes 8 bytes.
  void write(const std::string& record) {
    uint32_t head = record.size();
    std::string* slot = nullptr;
    if (record.size() < SHORT_RECORD) {
      uint32_t number = std::hash<std::string>()(record) % SLOTS;
      slot = &slots[number];
      head = 1u << 31 | (*slot == record ? 0 : record.size()) << 16 | number;
    }
    Text body = slot && *slot == record ? Text() : record;
    size_t needed = used + 8 + body.size() + ROOM_TO_END;
    if (needed > the<Settings>().trace_limit) return end("limit");
    while (needed > size)
      if (!grow(used)) return end("disk");
    frame(head, body);
    if (slot && !body.empty()) *slot = record;
  }

  void end(const char* why) {
    state = OFF;
    Packer last;
    last.array("end", why);
    frame(last.bytes.size(), last.bytes);
    munmap(window, size - window_start);
    [[maybe_unused]] int failed = ftruncate(file, used);  // the reader skips zeros at the end
    close(file);
  }

 private:
  static constexpr size_t SLOTS = 1 << 14, CHUNK = 1 << 16, ROOM_TO_END = 32, SHORT_RECORD = 512;

  // Zeros are written first: on a full disk that fails, where a store to a hole would be SIGBUS.
  bool grow(size_t keep_from) {
    static char zeros[CHUNK];
    rlimit limit;
    errno = EFBIG;
    if (!getrlimit(RLIMIT_FSIZE, &limit) && size + CHUNK > limit.rlim_cur) return false;
    errno = ENOSPC;  // a short write sets none
    if (pwrite(file, zeros, CHUNK, size) != ssize_t(CHUNK)) return false;
    size_t start = keep_from / CHUNK * CHUNK;
    void* next = mmap(0, size + CHUNK - start, PROT_READ | PROT_WRITE, MAP_SHARED, file, start);
    if (next == MAP_FAILED) return false;
    if (window) munmap(window, size - window_start);
    window = (char*)next;
    window_start = start;
    size += CHUNK;
    return true;
  }

  void frame(uint32_t head, Text body) {
    for (Text part : {bytes_of(head), body})
      for (unsigned char byte : part) crc = crc_table[(crc ^ byte) & 0xff] ^ crc >> 8;
    put(bytes_of(head));
    put(bytes_of(~crc));
    put(body);
  }

  void put(Text bytes) {
    std::copy(bytes.begin(), bytes.end(), window + (used - window_start));
    used += bytes.size();
  }

  int file = -1;
  char* window = nullptr;
  size_t window_start = 0, used = 0, size = 0;
  uint32_t crc = ~0u, crc_table[256];
  std::vector<std::string> slots{SLOTS};
};

template <class... T>
void record(const char* kind, const T&... fields) {
  Lock lock;
  if (state != RECORDING) return;
  Packer& packer = the<Packer>();
  packer.bytes.clear();
  packer.array(kind, fields...);
  the<Trace>().write(packer.bytes);
}

}  // namespace recorder
