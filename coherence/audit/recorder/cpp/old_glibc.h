// The recorder must load in a container whose glibc is older than the one that it was built with.
// These replace symbols that newer versions added. build.py handles the symbols that they moved.
#pragma once
#include <features.h>

#include <cstddef>  // libstdc++'s configuration

#undef _GLIBCXX_USE_PTHREAD_COND_CLOCKWAIT  // glibc 2.30

extern "C" {

// glibc 2.32. libstdc++ reads it to spare atomics.
char single_threaded asm("__libc_single_threaded") = 0;

// glibc 2.38 sends every strtol to these.
long old_strtol(const char*, char**, int) asm("strtol");
long new_strtol(const char*, char**, int) asm("__isoc23_strtol");
long new_strtol(const char* text, char** end, int base) { return old_strtol(text, end, base); }

unsigned long old_strtoul(const char*, char**, int) asm("strtoul");
unsigned long new_strtoul(const char*, char**, int) asm("__isoc23_strtoul");
unsigned long new_strtoul(const char* text, char** end, int base) {
  return old_strtoul(text, end, base);
}
}
