// How the stand-in libraries reach the simulator, which runs in the Python that loaded them.
#include <cstdint>
#include <cstring>

// `output` has room for 256 bytes. The kit also knows the stand-in by this symbol.
extern "C" int coherence_stand_in(const char* name, const int64_t* inputs, int count, void* output);

template <class... Inputs>
int forward(void* output, const char* name, Inputs... inputs) {
  int64_t slots[] = {(int64_t)inputs..., 0};
  return coherence_stand_in(name, slots, sizeof...(inputs), output);
}

// Writes as many bytes as the header's type has, so a caller with too small a type shows.
template <class Output, class... Inputs>
int fetch(Output* output, const char* name, Inputs... inputs) {
  char room[256] = {};
  int status = forward(room, name, inputs...);
  if (!status) memcpy(output, room, sizeof *output);
  return status;
}
