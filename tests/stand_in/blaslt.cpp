// hipBLASLt or cuBLASLt: D = alpha A B + beta C + bias, for floats stored by columns.
#include <unistd.h>

#include <atomic>

#ifdef STAND_IN_CUDA
#include "cublasLt.h"
#define BLAS(name) CUBLAS##name
#else
#include "hipblaslt/hipblaslt.h"
#define BLAS(name) HIPBLAS##name
#endif
#include "faults.h"
#include "submit.h"

struct STAND_IN_LT(MatrixLayoutOpaque_t) {
  uint64_t rows, columns, stride;
  uint64_t at(uint64_t row, uint64_t column) const { return column * stride + row; }
};

struct STAND_IN_LT(MatmulDescOpaque_t) {
  std::atomic<int> epilogue{BLAS(LT_EPILOGUE_DEFAULT)};
  std::atomic<const float*> bias{nullptr};
};

namespace stand_in::blas::api {

constexpr Status OK = BLAS(_STATUS_SUCCESS), INVALID = BLAS(_STATUS_INVALID_VALUE);
constexpr Type FLOAT = Type(0);

template <class T>
static Status set(std::atomic<T>& field, const void* value, size_t size) {
  if (size != sizeof(T)) return INVALID;
  field = *(const T*)value;
  return OK;
}

Status STAND_IN_LT(Create)(Handle* out) { return *out = (Handle) new char, OK; }
Status STAND_IN_LT(Destroy)(Handle handle) { return delete (char*)handle, OK; }
Status STAND_IN_LT(MatrixLayoutDestroy)(Matrix matrix) { return delete matrix, OK; }
Status STAND_IN_LT(MatmulDescDestroy)(Descriptor descriptor) { return delete descriptor, OK; }

Status STAND_IN_LT(MatrixLayoutCreate)(Matrix* out, Type type, uint64_t rows, uint64_t columns,
                                       int64_t stride) {
  if (type != FLOAT || stride < (int64_t)rows) return INVALID;
  *out = new STAND_IN_LT(MatrixLayoutOpaque_t){rows, columns, (uint64_t)stride};
  return OK;
}

Status STAND_IN_LT(MatmulDescCreate)(Descriptor* out, Compute compute, Type scale) {
  if (compute != BLAS(_COMPUTE_32F) || scale != FLOAT) return INVALID;
  *out = new STAND_IN_LT(MatmulDescOpaque_t);
  return OK;
}

Status STAND_IN_LT(MatmulDescSetAttribute)(Descriptor it, Attribute attribute, const void* value,
                                           size_t size) {
  if (attribute == BLAS(LT_MATMUL_DESC_EPILOGUE)) return set(it->epilogue, value, size);
  if (attribute == BLAS(LT_MATMUL_DESC_BIAS_POINTER)) return set(it->bias, value, size);
  return attribute == BLAS(LT_MATMUL_DESC_BIAS_DATA_TYPE) ? OK : INVALID;
}

// There is one algorithm, and it needs no workspace.
Status STAND_IN_LT(MatmulPreferenceCreate)(Preference* out) {
  return *out = (Preference) new char, OK;
}

Status STAND_IN_LT(MatmulPreferenceDestroy)(Preference it) { return delete (char*)it, OK; }

Status STAND_IN_LT(MatmulPreferenceSetAttribute)(Preference it,
                                                 STAND_IN_LT(MatmulPreferenceAttributes_t),
                                                 const void* value, size_t) {
  return it && value ? OK : INVALID;
}

Status STAND_IN_LT(MatmulAlgoGetHeuristic)(Handle, Descriptor, Matrix, Matrix, Matrix, Matrix,
                                           Preference, int wanted, Choice* choices, int* found) {
  if (wanted < 1) return INVALID;
  return choices[0] = {}, *found = 1, OK;
}

static void abort_unless_alone() {
  static std::atomic<int> inside;
  if (++inside > 1) abort();
  usleep(2000);
  --inside;
}

Status STAND_IN_LT(Matmul)(Handle handle, Descriptor it, const void* alpha, const void* a,
                           Matrix a_layout, const void* b, Matrix b_layout, const void* beta,
                           const void* c, Matrix c_layout, void* d, Matrix d_layout,
                           const Algorithm*, void*, size_t, Stream stream) {
  if (has(UNSAFE_BLAS)) abort_unless_alone();
  // The descriptor, the layouts and the factors are read now, and the matrices later.
  auto A = *a_layout, B = *b_layout, C = *c_layout, D = *d_layout;
  float product_factor = *(const float*)alpha, c_factor = *(const float*)beta;
  const float* bias = it->epilogue == BLAS(LT_EPILOGUE_BIAS) ? it->bias.load() : nullptr;
  if (!handle || A.columns != B.rows || D.rows != A.rows || D.columns != B.columns ||
      C.rows != D.rows || C.columns != D.columns)
    return INVALID;
  Error error = submit(stream, [=] {
    for (uint64_t column = 0; column < D.columns; column++)
      for (uint64_t row = 0; row < D.rows; row++) {
        float sum = 0;
        for (uint64_t k = 0; k < A.columns; k++)
          sum += ((const float*)a)[A.at(row, k)] * ((const float*)b)[B.at(k, column)];
        sum *= product_factor;
        if (c_factor != 0) sum += c_factor * ((const float*)c)[C.at(row, column)];
        if (bias) sum += bias[row];
        ((float*)d)[D.at(row, column)] = sum;
      }
  });
  return error ? BLAS(_STATUS_EXECUTION_FAILED) : OK;
}

}  // namespace stand_in::blas::api
