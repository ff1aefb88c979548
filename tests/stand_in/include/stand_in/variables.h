// The forms of the symbol calls that take a __device__ variable, and not its address.
#pragma once
#include "functions.h"

namespace stand_in::api {

template <class T>
Error STAND_IN(GetSymbolAddress)(void** out, const T& symbol) {
  return STAND_IN(GetSymbolAddress)(out, (const void*)&symbol);
}
template <class T>
Error STAND_IN(GetSymbolSize)(size_t* size, const T& symbol) {
  return STAND_IN(GetSymbolSize)(size, (const void*)&symbol);
}
template <class T>
Error STAND_IN(MemcpyToSymbol)(const T& symbol, const void* src, size_t size, size_t offset = 0,
                               Direction direction = STAND_IN(MemcpyHostToDevice)) {
  return STAND_IN(MemcpyToSymbol)((const void*)&symbol, src, size, offset, direction);
}
template <class T>
Error STAND_IN(MemcpyToSymbolAsync)(const T& symbol, const void* src, size_t size, size_t offset,
                                    Direction direction, Stream stream = nullptr) {
  return STAND_IN(MemcpyToSymbolAsync)((const void*)&symbol, src, size, offset, direction, stream);
}
template <class T>
Error STAND_IN(MemcpyFromSymbol)(void* dst, const T& symbol, size_t size, size_t offset = 0,
                                 Direction direction = STAND_IN(MemcpyDeviceToHost)) {
  return STAND_IN(MemcpyFromSymbol)(dst, (const void*)&symbol, size, offset, direction);
}
template <class T>
Error STAND_IN(MemcpyFromSymbolAsync)(void* dst, const T& symbol, size_t size, size_t offset,
                                      Direction direction, Stream stream = nullptr) {
  const void* address = &symbol;
  return STAND_IN(MemcpyFromSymbolAsync)(dst, address, size, offset, direction, stream);
}

}  // namespace stand_in::api
