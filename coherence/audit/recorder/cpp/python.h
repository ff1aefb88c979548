// The Python frames of a call.
#pragma once
#include "python_frames.h"

namespace recorder {

// For an interpreter whose layout is not known.
inline std::vector<PythonFrame> frames_under_gil(size_t most) {
  using Object = void*;
  static Symbol<Object> top("PyEval_GetFrame");
  static Symbol<int> take_gil("PyGILState_Ensure");
  static Symbol<void, int> release_gil("PyGILState_Release");
  static Symbol<Object, Object> code_of("PyFrame_GetCode"), caller_of("PyFrame_GetBack");
  static Symbol<Object, Object> encoded("PyUnicode_EncodeFSDefault");
  static Symbol<int, Object> line_of("PyFrame_GetLineNumber");
  static Symbol<Object, Object, const char*> attribute("PyObject_GetAttrString");
  static Symbol<const char*, Object> characters("PyBytes_AsString");
  static Symbol<void, Object> keep("Py_IncRef"), drop("Py_DecRef");
  if (!code_of) return {};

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

// `may_wait` is true if the caller is known to hold no lock, so that it can wait for the GIL.
inline std::vector<PythonFrame> python_stack(size_t most, bool may_wait) {
  static Symbol<const char*> this_thread("PyGILState_GetThisThreadState");
  static Symbol<int> running("Py_IsInitialized"), has_gil("PyGILState_Check");
  if (!this_thread || !running() || !this_thread()) return {};
  static const PythonLayout* layout = python_layout();
  if (layout) return read_frames(*layout, this_thread(), most);
  return may_wait || has_gil() ? frames_under_gil(most) : std::vector<PythonFrame>();
}

}  // namespace recorder
