// A kernel's name is its mangled symbol, as on a GPU, and a variable's size is its symbol's.
#pragma once
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

namespace stand_in {

struct Symbol {
  const char* name;
  size_t size;
};

// From the file's own symbol table: dladdr knows only what a program exports.
inline Symbol symbol_at(const void* address, int type) {
  Symbol found = {"kernel", 0};  // in a stripped file
  Dl_info info;
  link_map* module;
  if (!dladdr1(address, &info, (void**)&module, RTLD_DL_LINKMAP)) return found;
  int file = open(*module->l_name ? module->l_name : "/proc/self/exe", O_RDONLY);
  if (file < 0) return found;
  size_t size = lseek(file, 0, SEEK_END);
  char* image = (char*)mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (image == MAP_FAILED) return found;
  auto* header = (ElfW(Ehdr)*)image;
  auto* sections = (ElfW(Shdr)*)(image + header->e_shoff);
  for (auto* table = sections; table < sections + header->e_shnum; table++) {
    if (table->sh_type != SHT_SYMTAB) continue;
    auto* symbols = (ElfW(Sym)*)(image + table->sh_offset);
    for (auto* it = symbols; it < symbols + table->sh_size / sizeof *it; it++)
      if (ELF64_ST_TYPE(it->st_info) == type && module->l_addr + it->st_value == (uintptr_t)address)
        found = {strdup(image + sections[table->sh_link].sh_offset + it->st_name), it->st_size};
  }
  munmap(image, size);
  return found;
}

}  // namespace stand_in
