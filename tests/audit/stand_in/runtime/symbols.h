// A kernel's name is its mangled symbol, as on a GPU.
#pragma once
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

namespace stand_in {

// From the file's own symbol table: dladdr knows only what a program exports.
inline const char* symbol_name(const void* function) {
  const char* name = "kernel";  // in a stripped file
  Dl_info info;
  link_map* module;
  if (!dladdr1(function, &info, (void**)&module, RTLD_DL_LINKMAP)) return name;
  int file = open(*module->l_name ? module->l_name : "/proc/self/exe", O_RDONLY);
  if (file < 0) return name;
  size_t size = lseek(file, 0, SEEK_END);
  char* image = (char*)mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (image == MAP_FAILED) return name;
  auto* header = (ElfW(Ehdr)*)image;
  auto* sections = (ElfW(Shdr)*)(image + header->e_shoff);
  for (auto* table = sections; table < sections + header->e_shnum; table++) {
    if (table->sh_type != SHT_SYMTAB) continue;
    auto* symbols = (ElfW(Sym)*)(image + table->sh_offset);
    for (auto* it = symbols; it < symbols + table->sh_size / sizeof *it; it++)
      if (ELF64_ST_TYPE(it->st_info) == STT_FUNC &&
          module->l_addr + it->st_value == (uintptr_t)function)
        name = strdup(image + sections[table->sh_link].sh_offset + it->st_name);
  }
  munmap(image, size);
  return name;
}

}  // namespace stand_in
