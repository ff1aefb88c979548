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

// The start of hipPointerAttribute_t and cudaPointerAttributes, with room for the rest.
struct PointerAttributes {
  int type, device;
  Word on_gpu, on_host, rest[16];
};

// Asks the runtime for the kind of memory that an untraced module allocated. Returns nothing for
// pageable memory, and for an allocation that is in the trace.
inline std::optional<const char*> unseen_kind(const std::optional<Block>& side) {
  constexpr int MANAGED = 3;
  static Symbol<int, PointerAttributes*, Word> ask(runtime_name("PointerGetAttributes"));
  static Symbol<int> clear_error(runtime_name("GetLastError"));
  if (Lock lock; !side || !ask || the<Memory>().find(side->start)) return {};
  PointerAttributes it = {};
  // HIP 5 fails for pageable memory. There the copy has just set the last error to success.
  if (ask(&it, side->start)) {
    clear_error();
    return {};
  }
  if (it.device < 0 || (it.type == 0 && process_api == CUDA)) return {};
  return it.type == MANAGED ? "managed" : it.on_host ? "pinned" : "device";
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

// A side without a block is one that only the GPU can address, as in an array.
inline void record_copy(Call& call, Form form, Stream stream, std::optional<Block> dst,
                        std::optional<Block> src, int direction, bool peer = false) {
  for (auto* side : {&dst, &src}) {
    if (*side && (*side)->empty()) return;
    if (*side) *side = mark_used(**side);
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

}  // namespace recorder
