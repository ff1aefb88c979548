// A module for the module cases. NAME and BODY are replaced by 0 or 1 before it is compiled.

extern "C" __global__ void image_NAME(unsigned char* buffer, unsigned start, unsigned stop,
                                      unsigned word0, unsigned word1) {
  unsigned stride = gridDim.x * blockDim.x;
  for (unsigned n = start + blockIdx.x * blockDim.x + threadIdx.x; n < stop; n += stride)
    buffer[n] = wordBODY >> n % 4 * 8;
}

// Lets a reader of the code object's symbols tell the two bodies apart.
extern "C" __global__ void body_BODY() {}
