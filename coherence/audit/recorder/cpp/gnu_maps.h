// The lists of variables that GCC passes to libgomp, for OpenMP and for OpenACC.
#pragma once
#include "present_table.h"

namespace recorder {

struct GnuMaps {
  // From GCC's gomp-constants.h. The other kinds have a bit for each direction.
  enum Kind {
    TO = 1, FROM = 2, POINTER = 4, DESCRIPTOR = 5, PRESENT = 6, DELETE = 7, DEVICE_POINTER = 8,
    RESIDENT = 9, LINK = 10, IF_PRESENT = 11, PRIVATE = 12, PRIVATE_WORD = 13, USE_DEVICE = 14,
    NO_LENGTH = 15, USE_DEVICE_IF_PRESENT = 16, ALWAYS = 16, RELEASE = 23, STRUCT = 28,
    ALWAYS_POINTER = 29, POINTER_TO_NO_LENGTH = 30, DELETE_NO_LENGTH = 31, ATTACH = 80, DETACH = 81,
    ATTACH_NO_LENGTH = 82, UNORDERED_STRUCT = 92, IMPLICIT_TO = 97, IMPLICIT_TO_AND_FROM = 99,
    FORCED_FROM = 130, FORCED_DETACH = 209,
  };

  size_t count;
  Word* addresses;
  size_t* sizes;
  uint16_t* kinds;  // the high byte is an alignment

  std::vector<MapItem> items() const {
    std::vector<MapItem> found;
    for (size_t n = 0; n < count; n++)
      if (auto it = item(n)) found.push_back(*it);
    return found;
  }

 private:
  std::optional<MapItem> item(size_t n) const {
    Range host{addresses[n], addresses[n] ? sizes[n] : 0};  // an absent optional argument is null
    MapItem it{MapItem::DATA, host};
    switch (uint8_t kind = kinds[n]) {
      case STRUCT: case UNORDERED_STRUCT: case DETACH: case FORCED_DETACH:
        return {};
      case POINTER: case ALWAYS_POINTER: case POINTER_TO_NO_LENGTH: case ATTACH:
      case ATTACH_NO_LENGTH:
        return MapItem{MapItem::POINTER, host};
      case DESCRIPTOR:
        return MapItem{MapItem::DESCRIPTOR, host};
      case PRIVATE:
        return MapItem{MapItem::VALUE, host};
      case PRIVATE_WORD: case DEVICE_POINTER:
        return MapItem{MapItem::VALUE, {Word(addresses + n), sizeof(Word)}};
      case USE_DEVICE: case USE_DEVICE_IF_PRESENT: case NO_LENGTH: case DELETE_NO_LENGTH:
        it.host.size = 0;
        it.uses_address = kind == USE_DEVICE || kind == USE_DEVICE_IF_PRESENT;
        [[fallthrough]];
      case PRESENT: case DELETE: case RESIDENT: case LINK: case IF_PRESENT: case RELEASE:
        it.deletes = kind == DELETE || kind == DELETE_NO_LENGTH;
        return it;
      default:
        // GCC keeps an array's bound in a temporary, and gfortran the index of a `simd` loop.
        if (kind == IMPLICIT_TO && host.size == sizeof(Word)) return MapItem{MapItem::VALUE, host};
        if (kind == IMPLICIT_TO_AND_FROM && host.size == sizeof(int) && has_fortran())
          return MapItem{MapItem::TEMPORARY, host};
        it.to = kind & TO;
        it.from = kind & FROM;
        it.always = kind & ALWAYS;
        return it;
    }
  }
};

}  // namespace recorder
