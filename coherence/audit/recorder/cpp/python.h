// The Python frames of a call that came through ctypes, mpi4py or hip-python.
#pragma once
#include "modules.h"

namespace recorder {

struct PythonFrame {
  std::string function, file;
  int line;

  void pack(Packer& out) const { out.array(function, file, line); }
};

inline std::vector<PythonFrame> python_stack(size_t most) {
  using Object = void*;
  static Symbol<Object> thread_state("PyGILState_GetThisThreadState"), top("PyEval_GetFrame");
  static Symbol<int> take_gil("PyGILState_Ensure"), running("Py_IsInitialized");
  static Symbol<void, int> release_gil("PyGILState_Release");
  static Symbol<Object, Object> code_of("PyFrame_GetCode"), caller_of("PyFrame_GetBack");
  static Symbol<Object, Object> encoded("PyUnicode_EncodeFSDefault");
  static Symbol<int, Object> line_of("PyFrame_GetLineNumber");
  static Symbol<Object, Object, const char*> attribute("PyObject_GetAttrString");
  static Symbol<const char*, Object> characters("PyBytes_AsString");
  static Symbol<void, Object> keep("Py_IncRef"), drop("Py_DecRef");
  if (!code_of || !running() || !thread_state()) return {};

  auto text = [&](Object code, const char* name) {
    Object value = attribute(code, name), bytes = value ? encoded(value) : nullptr;
    std::string copy = bytes ? characters(bytes) : "";
    drop(bytes);
    drop(value);
    return copy;
  };
  std::vector<PythonFrame> frames;
  int gil = take_gil();
  Object frame = top();
  keep(frame);
  while (frame && frames.size() < most) {
    Object code = code_of(frame), caller = caller_of(frame);
    int line = std::max(line_of(frame), 0);
    frames.push_back({text(code, "co_name"), text(code, "co_filename"), line});
    drop(code);
    drop(frame);
    frame = caller;
  }
  drop(frame);
  release_gil(gil);
  return frames;
}

}  // namespace recorder
