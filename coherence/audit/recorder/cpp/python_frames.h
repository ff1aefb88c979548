// Reads this thread's Python frames from the interpreter's memory, as Python's faulthandler does.
// Waiting for the GIL could deadlock, since the library that makes the call may hold a lock. These
// frames cannot change while the thread is inside that call.
#pragma once
#include "modules.h"

namespace recorder {

struct PythonFrame {
  std::string function, file;
  int line;

  void pack(Packer& out) const { out.array(function, file, line); }
};

// Offsets in CPython's structures on a 64-bit machine. They are fixed for each minor version.
struct PythonLayout {
  static constexpr int NONE = -1;

  Text version;
  int cframe;                       // in PyThreadState
  int top;                          // in that _PyCFrame, or else in PyThreadState
  int previous, code, instruction;  // in a frame
  int file, name, bytecode;         // in PyCodeObject
};

constexpr PythonLayout PYTHON_LAYOUTS[] = {
    {"3.9.", PythonLayout::NONE, 24, 24, 32, PythonLayout::NONE, 104, 112, PythonLayout::NONE},
    {"3.10.", PythonLayout::NONE, 24, 24, 32, PythonLayout::NONE, 104, 112, PythonLayout::NONE},
    {"3.11.", 56, 8, 48, 32, 56, 112, 120, 184},
    {"3.12.", 56, 0, 8, 0, 56, 112, 120, 192},
    {"3.13.", PythonLayout::NONE, 72, 8, 0, 56, 112, 120, 200},
    {"3.14.", PythonLayout::NONE, 72, 8, 0, 56, 112, 120, 208},
    {"3.15.", PythonLayout::NONE, 72, 8, 0, 56, 112, 120, 208},
};

// Returns null for any other interpreter. The last two builds have larger object headers.
inline const PythonLayout* python_layout() {
  Symbol<const char*> version("Py_GetVersion");
  if (!version || find_symbol("_Py_DecRefShared") || find_symbol("PyModule_Create2TraceRefs"))
    return nullptr;
  for (const PythonLayout& it : PYTHON_LAYOUTS)
    if (starts_with(version(), it.version)) return &it;
  return nullptr;
}

inline const char* field(const char* object, int offset) {
  return load<const char*>(object + offset);
}

// Encodes a string as the file system has it. Python's own encoder would allocate.
inline std::string python_text(const char* string) {
  constexpr int STATE = 32, COMPACT_ASCII = 0x60;
  constexpr uint32_t ESCAPED_BYTES = 0xdc80;
  static Symbol<const char*, const char*> ascii("PyUnicode_AsUTF8");
  static Symbol<ssize_t, const char*> length("PyUnicode_GetLength");
  static Symbol<uint32_t, const char*, ssize_t> character("PyUnicode_ReadChar");
  if ((string[STATE] & COMPACT_ASCII) == COMPACT_ASCII) return ascii(string);
  std::string bytes;
  for (ssize_t n = 0; n < length(string); n++) {
    uint32_t it = character(string, n);
    if (it < 0x80 || (it & ~0x7f) == ESCAPED_BYTES) {
      bytes += char(it);
      continue;
    }
    int more = it < 0x800 ? 1 : it < 0x10000 ? 2 : 3;
    bytes += char(0xff80 >> more | it >> 6 * more);
    while (more--) bytes += char(0x80 | (it >> 6 * more & 0x3f));
  }
  return bytes;
}

inline std::vector<PythonFrame> read_frames(const PythonLayout& at, const char* thread,
                                            size_t most) {
  constexpr int TYPE = 8;
  constexpr Word TAG_BITS = 3;
  static const void* code_type = find_symbol("PyCode_Type");
  static Symbol<int, const char*> line_of_frame("PyFrame_GetLineNumber");
  static Symbol<int, const char*, int> line_at("PyCode_Addr2Line");
  std::vector<PythonFrame> frames;
  const char* frame = field(at.cframe == at.NONE ? thread : field(thread, at.cframe), at.top);
  for (; frame && frames.size() < most; frame = field(frame, at.previous)) {
    auto* code = (const char*)(Word(field(frame, at.code)) & ~TAG_BITS);
    if (!code || field(code, TYPE) != code_type) continue;
    std::string file = python_text(field(code, at.file));
    if (starts_with(file, "<interpreter ") || file == "<shim>" || file == "__init__")
      continue;  // the interpreter's own frames, which a traceback leaves out too
    int line = at.instruction == at.NONE
                   ? line_of_frame(frame)
                   : line_at(code, field(frame, at.instruction) - (code + at.bytecode));
    frames.push_back({python_text(field(code, at.name)), file, std::max(line, 0)});
  }
  return frames;
}

}  // namespace recorder
