// Encodes values as MessagePack.
#pragma once
#include <tuple>
#include <type_traits>

#include "basics.h"

namespace recorder {

struct Packer {
  std::string bytes;

  template <class... T>
  void array(const T&... items) {
    length(sizeof...(items));
    (add(items), ...);
  }

  void add(bool value) { bytes += value ? '\xc3' : '\xc2'; }

  void add(uint64_t value) {
    if (value < 128) return bytes.push_back(value);
    if (value >> 32) return number('\xcf', value, 8);
    if (value >> 16) return number('\xce', value, 4);
    number('\xcd', value, 2);
  }

  // As bytes, since a path or a name need not be UTF-8.
  void add(const std::string& text) {
    number('\xc6', text.size(), 4);
    bytes += text;
  }

  // A keyword of the trace format, encoded as a string.
  void add(const char* word) {
    number('\xd9', strlen(word), 1);
    bytes += word;
  }

  template <class T>
  void add(const std::optional<T>& value) {
    if (value) return add(*value);
    bytes.push_back('\xc0');
  }

  template <class T>
  void add(const std::vector<T>& items) {
    length(items.size());
    for (auto& item : items) add(item);
  }

  template <class T>
  void add(const T& value) {
    if constexpr (std::is_integral_v<T>)
      add(uint64_t(value));
    else
      value.pack(*this);
  }

 private:
  void length(size_t items) {
    if (items < 16) return bytes.push_back(0x90 | items);
    number('\xdd', items, 4);
  }

  void number(char kind, uint64_t value, int size) {
    bytes += kind;
    while (size--) bytes += char(value >> 8 * size);
  }
};

}  // namespace recorder
