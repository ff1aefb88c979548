#pragma once
#include <hip/hip_runtime.h>

using hiprtcProgram = std::string*;
API hiprtcCreateProgram(hiprtcProgram* p, const char* source, const char*, int, const char**, const char**)
  DOES(*p = new std::string(source))
API hiprtcCompileProgram(hiprtcProgram, int, const char**) DOES()
API hiprtcGetCodeSize(hiprtcProgram p, size_t* size) DOES(*size = p->size() + 1)
API hiprtcGetCode(hiprtcProgram p, char* code) DOES(strcpy(code, p->c_str()))
