// libamdhip64 or, with STAND_IN_CUDA, libcudart. One translation unit, because it builds faster.
#include "runtime/copies.cpp"
#include "runtime/devices.cpp"
#include "runtime/events.cpp"
#include "runtime/graphs.cpp"
#include "runtime/ipc.cpp"
#include "runtime/kernels.cpp"
#include "runtime/memory.cpp"
#include "runtime/per_thread.cpp"
#include "runtime/streams.cpp"
#include "runtime/variables.cpp"

// By this symbol the kit knows that no GPU took part.
extern "C" int coherence_stand_in() { return 1; }
