// The sizes of each kernel's arguments. HIP has no query for them, so they are read from the
// metadata note of AMD's code objects.
#pragma once
#include <elf.h>

#include "modules.h"

namespace recorder {

using Signatures = std::unordered_map<std::string, std::vector<uint32_t>>;

// Parses the subset of MessagePack that this note uses.
class Metadata {
 public:
  explicit Metadata(Text note) : rest(note) {}

  void read_into(Signatures& kernels) {
    each_field([&](Text field) {
      if (field != "amdhsa.kernels") return skip();
      for (auto left = next().number; left-- && !rest.empty();) read_kernel(kernels);
    });
  }

 private:
  struct Item {
    uint64_t number = 0, children = 0;
    Text text;
  };

  void read_kernel(Signatures& kernels) {
    Text name;
    std::vector<uint32_t> sizes;
    each_field([&](Text field) {
      if (field == ".name") return void(name = next().text);
      if (field != ".args") return skip();
      for (auto left = next().number; left-- && !rest.empty();) {
        uint32_t size = 0;
        bool hidden = false;
        each_field([&](Text part) {
          if (part == ".size") return void(size = next().number);
          if (part == ".value_kind") return void(hidden = starts_with(next().text, "hidden_"));
          skip();
        });
        if (!hidden) sizes.push_back(size);
      }
    });
    kernels[std::string(name)] = sizes;
  }

  template <class Visit>
  void each_field(Visit visit) {
    for (auto left = next().number; left-- && !rest.empty();) visit(next().text);
  }

  void skip() {
    for (uint64_t left = 1; left && !rest.empty(); left--) left += next().children;
  }

  Item next() {
    uint64_t kind = number(1), n;
    if (kind < 0x80) return {kind, 0, {}};
    if (kind < 0x90) return {kind - 0x80, 2 * (kind - 0x80), {}};
    if (kind < 0xa0) return {kind - 0x90, kind - 0x90, {}};
    if (kind < 0xc0) return {0, 0, take(kind - 0xa0)};
    if (kind == 0xca || kind == 0xcb) return {number(4 << (kind - 0xca)), 0, {}};
    if (kind >= 0xcc && kind <= 0xd3) return {number(1 << (kind - 0xcc) % 4), 0, {}};
    if (kind >= 0xd9 && kind <= 0xdb) return {0, 0, take(number(1 << (kind - 0xd9)))};
    if (kind < 0xdc || kind > 0xdf) return {};
    n = number(2 << kind % 2);
    return {n, kind >= 0xde ? 2 * n : n, {}};
  }

  uint64_t number(size_t size) {
    uint64_t value = 0;
    for (unsigned char byte : take(size)) value = value << 8 | byte;
    return value;
  }

  Text take(size_t size) {
    Text part = rest.substr(0, size);
    rest.remove_prefix(part.size());
    return part;
  }

  Text rest;
};

inline void read_elf(const char* image, Signatures& kernels) {
  constexpr uint32_t AMD_GPU = 224, METADATA = 32;
  auto header = load<Elf64_Ehdr>(image);
  for (int n = 0; header.e_machine == AMD_GPU && n < header.e_phnum; n++) {
    auto part = load<Elf64_Phdr>(image + header.e_phoff + n * sizeof(Elf64_Phdr));
    const char *at = image + part.p_offset, *end = at + part.p_filesz;
    while (part.p_type == PT_NOTE && at + sizeof(Elf64_Nhdr) <= end) {
      auto note = load<Elf64_Nhdr>(at);
      at += sizeof note + (note.n_namesz + 3) / 4 * 4;
      if (note.n_type == METADATA) Metadata({at, note.n_descsz}).read_into(kernels);
      at += (note.n_descsz + 3) / 4 * 4;
    }
  }
}

// An ELF file, a bundle of them for several GPUs, or a compressed bundle.
inline void read_code_object(const char* image, Signatures& kernels) {
  constexpr Text BUNDLE = "__CLANG_OFFLOAD_BUNDLE__";
  if (!strncmp(image, ELFMAG, SELFMAG)) return read_elf(image, kernels);
  if (!strncmp(image, BUNDLE.data(), BUNDLE.size())) {
    const char* entry = image + BUNDLE.size() + 8;  // each: offset, size, and a name with its size
    for (auto left = load<uint64_t>(entry - 8); left-- && kernels.empty();) {
      if (load<uint64_t>(entry + 8)) read_code_object(image + load<uint64_t>(entry), kernels);
      entry += 24 + load<uint64_t>(entry + 16);
    }
  } else if (!strncmp(image, "CCOB", 4)) {
    constexpr uint16_t ZSTD = 1;
    static void* zstd = dlopen("libzstd.so.1", RTLD_LAZY);
    static Symbol<size_t, void*, size_t, const void*, size_t> decompress("ZSTD_decompress");
    auto version = load<uint16_t>(image + 4);
    if (!zstd || !decompress || load<uint16_t>(image + 6) != ZSTD || version < 2 || version > 3)
      return;
    size_t width = version == 2 ? 4 : 8, header = 16 + 2 * width, packed = 0, whole = 0;
    memcpy(&packed, image + 8, width);
    memcpy(&whole, image + 8 + width, width);
    std::string bundle(whole, 0);
    if (decompress(bundle.data(), whole, image + header, packed - header) == whole)
      read_code_object(bundle.data(), kernels);
  }
}

}  // namespace recorder
