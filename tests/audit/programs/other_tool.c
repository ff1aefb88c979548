/* Another preloaded library, which finds what it wraps as Darshan or a memory profiler does.
   With PLUGIN or LIBRARY, it is one for awkward.cpp to load. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef PLUGIN
void in_constructor(void);

__attribute__((constructor)) static void loaded(void) { in_constructor(); }
#elif defined(LIBRARY)
int hipMemsetAsync(void* dst, int value, size_t size, void* stream);

int clear(void* memory, void* stream) { return hipMemsetAsync(memory, 0, 4, stream); }
#else
void* malloc(size_t size) {
  static void* (*real)(size_t);
  if (!real) real = dlsym(RTLD_NEXT, "malloc");
  return real(size);
}

/* MPICH's handles are ints. */
int MPI_Allreduce(const void* src, void* dst, int count, int type, int op, int comm) {
  typeof(MPI_Allreduce)* real = dlsym(RTLD_NEXT, "MPI_Allreduce");
  puts("the other tool saw MPI_Allreduce");
  return real(src, dst, count, type, op, comm);
}

int PMPI_Get_library_version(char* text, int* length) {
  *length = strlen(strcpy(text, getenv("MPI_NAME")));
  return 0;
}

/* The runtime's own function, past the recorder. */
void* unwrapped(const char* name) {
  void* volatile found = dlsym(RTLD_NEXT, name);
  return found;
}
#endif
