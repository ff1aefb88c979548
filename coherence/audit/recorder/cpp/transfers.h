// Memsets and copies.
#pragma once
#include "before_work.h"

namespace recorder {

enum Form { BLOCKING, ASYNC };

struct PitchedPointer {
  Word start;
  size_t pitch, width, height;
};

struct Extent {
  size_t x, y, z;
};

// hipMemcpy3DParms and cudaMemcpy3DParms.
struct Copy3D {
  struct Side {
    Word array;
    Extent at;
    PitchedPointer memory;
  } src, dst;
  Extent extent;
  int direction;
};

// CUDA_MEMCPY3D.
struct DriverCopy3D {
  struct Side {
    Extent at;
    size_t level;
    int type;
    Word host, device, array, reserved;
    size_t pitch, height;
  } src, dst;
  Extent extent;
};

// The kind of memory that an untraced module allocated. Returns nothing for pageable memory, and
// for an allocation that is in the trace.
inline std::optional<const char*> unseen_kind(const std::optional<Block>& side) {
  return side && !is_allocated(side->start) ? the<Gpu>().kind_of(side->start) : std::nullopt;
}

inline bool is_one_run(const Block& it) { return it.hull().size == it.size; }

inline Block box(PitchedPointer in, Extent size, Extent at = {}) {
  size_t slice = in.pitch * in.height;
  Word start = in.start + at.x + at.y * in.pitch + at.z * slice;
  return {start, size.x, size.y, in.pitch, size.z, slice};
}

inline void record_memset(Call& call, Form form, Stream stream, Block dst) {
  if (dst.empty()) return;
  dst = mark_used(dst);
  call.record("memset", call.site().number, call.stream(stream), form == BLOCKING, dst);
  call.watch(&dst, nullptr, call.stream(stream));
  after_work(call, {call.stream(stream)});
}

// A kernel's struct has old stack addresses in its padding, so a local variable that is only copied
// must not make them look like pointers. On AMD's APUs they may well be pointers.
inline bool on_this_stack(Word address) {
  constexpr Word NEARBY = 1 << 16;
  if (process_api != CUDA) return false;
  return address - Word(__builtin_frame_address(0)) < NEARBY && !is_allocated(address);
}

// A side without a block is one that only the GPU can address, as in an array.
inline void record_copy(Call& call, Form form, Stream stream, std::optional<Block> dst,
                        std::optional<Block> src, int direction, bool peer = false) {
  for (auto* side : {&dst, &src}) {
    if (*side && (*side)->empty()) return;
    if (*side && !on_this_stack((*side)->start)) *side = mark_used(**side);
  }
  if (unsigned(direction) > BY_ADDRESS) direction = DEVICE_TO_DEVICE;  // HIP's form without CUs
  std::optional<const char*> dst_kind = unseen_kind(dst), src_kind = unseen_kind(src);
  call.record("copy", call.site().number, call.stream(stream), form == BLOCKING, dst, src,
              direction, peer, dst_kind, src_kind);
  bool contiguous = dst && src && is_one_run(*src) && is_one_run(*dst);
  bool may_upload = direction == HOST_TO_DEVICE || direction == BY_ADDRESS;
  if (contiguous && !src_kind && is_plain_host_memory(src->start) && may_upload)
    find_pointers(dst->hull(), (const char*)src->start, true);
  // There are few watchpoints, so use them only where the copy may still be running.
  bool with_host = direction < DEVICE_TO_DEVICE;
  if (direction == BY_ADDRESS)
    with_host = (dst && in_host_memory(dst->start)) || (src && in_host_memory(src->start));
  if (form == ASYNC || !with_host)
    call.watch(dst ? &*dst : nullptr, src ? &*src : nullptr, call.stream(stream));
  else
    waited(call, {call.stream(stream)});
  if (!the<Settings>().confirming()) return;
  bool from_gpu = dst && src && !dst_kind && is_allocated(src->start);
  after_work(call, {call.stream(stream), from_gpu ? std::vector{*dst} : std::vector<Block>(),
                    from_gpu ? std::vector{src->start} : std::vector<Word>()});
}

inline void record_copy(Call& call, Form form, Stream stream, const Copy3D& it) {
  if (it.src.array || it.dst.array) return not_modelled(call);  // its extent is in elements
  record_copy(call, form, stream, box(it.dst.memory, it.extent, it.dst.at),
              box(it.src.memory, it.extent, it.src.at), it.direction);
}

inline void record_copy(Call& call, Form form, Stream stream, const DriverCopy3D& it) {
  auto block = [&](const DriverCopy3D::Side& side) -> std::optional<Block> {
    if (side.type == IN_ARRAY) return {};
    Word start = side.type == ON_HOST ? side.host : side.device;
    return box({start, side.pitch, 0, side.height}, it.extent, side.at);
  };
  int direction = it.src.type == ON_HOST ? (it.dst.type == ON_HOST ? HOST_TO_HOST : HOST_TO_DEVICE)
                  : it.dst.type == ON_HOST ? DEVICE_TO_HOST
                                           : DEVICE_TO_DEVICE;
  if (it.src.type == UNIFIED || it.dst.type == UNIFIED) direction = BY_ADDRESS;
  record_copy(call, form, stream, block(it.dst), block(it.src), direction);
}

inline void record_copy(Call& call, Form form, Stream stream, const DriverCopy2D& it) {
  // The runtime passes a plain copy between host buffers down as one row.
  bool plain = it.height == 1 && it.src.pitch == it.width && it.dst.pitch == it.width;
  auto in_3d = [&](const DriverCopy2D::Side& side) -> DriverCopy3D::Side {
    Extent at{side.x + side.y * side.pitch, 0, 0};
    return {at, 0, side.type, side.host, side.device, side.array, 0, plain ? 0 : side.pitch, 0};
  };
  record_copy(call, form, stream,
              DriverCopy3D{in_3d(it.src), in_3d(it.dst), {it.width, it.height, 1}});
}

}  // namespace recorder
