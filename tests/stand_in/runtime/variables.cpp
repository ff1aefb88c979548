// A __device__ variable is a host variable. It becomes device memory when a call first names it.
#include "allocations.h"
#include "symbols.h"

namespace stand_in::api {

Error STAND_IN(GetSymbolSize)(size_t* size, const void* symbol) {
  Lock lock;
  bool known = allocations.count((uintptr_t)symbol) && kind_of(symbol) == Memory::variable;
  *size = known ? allocation_of(symbol).size : symbol_at(symbol, STT_OBJECT).size;
  if (*size == 0) return fail(STAND_IN(ErrorInvalidSymbol));
  allocations[(uintptr_t)symbol] = {*size, Memory::variable, current_device};
  return OK;
}

static Error check_part(const void* symbol, size_t size, size_t offset) {
  size_t whole;
  if (Error error = STAND_IN(GetSymbolSize)(&whole, symbol)) return error;
  return offset <= whole && size <= whole - offset ? OK : fail(INVALID);
}

Error STAND_IN(GetSymbolAddress)(void** out, const void* symbol) {
  if (Error error = check_part(symbol, 0, 0)) return error;
  return *out = (void*)symbol, OK;
}

Error STAND_IN(MemcpyToSymbol)(const void* symbol, const void* src, size_t size, size_t offset,
                               Direction direction) {
  if (Error error = check_part(symbol, size, offset)) return error;
  return STAND_IN(Memcpy)((char*)symbol + offset, src, size, direction);
}

Error STAND_IN(MemcpyToSymbolAsync)(const void* symbol, const void* src, size_t size, size_t offset,
                                    Direction direction, Stream stream) {
  if (Error error = check_part(symbol, size, offset)) return error;
  return STAND_IN(MemcpyAsync)((char*)symbol + offset, src, size, direction, stream);
}

Error STAND_IN(MemcpyFromSymbol)(void* dst, const void* symbol, size_t size, size_t offset,
                                 Direction direction) {
  if (Error error = check_part(symbol, size, offset)) return error;
  return STAND_IN(Memcpy)(dst, (char*)symbol + offset, size, direction);
}

Error STAND_IN(MemcpyFromSymbolAsync)(void* dst, const void* symbol, size_t size, size_t offset,
                                      Direction direction, Stream stream) {
  if (Error error = check_part(symbol, size, offset)) return error;
  return STAND_IN(MemcpyAsync)(dst, (char*)symbol + offset, size, direction, stream);
}

}  // namespace stand_in::api
