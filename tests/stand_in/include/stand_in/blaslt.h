// The functions that hipBLASLt and cuBLASLt share. The including header has the constants.
#pragma once

using STAND_IN_LT(MatmulDesc_t) = struct STAND_IN_LT(MatmulDescOpaque_t)*;
using STAND_IN_LT(MatrixLayout_t) = struct STAND_IN_LT(MatrixLayoutOpaque_t)*;
using STAND_IN_LT(MatmulPreference_t) = struct STAND_IN_LT(MatmulPreferenceOpaque_t)*;

struct STAND_IN_LT(MatmulHeuristicResult_t) {
  STAND_IN_LT(MatmulAlgo_t) algo;
  size_t workspaceSize;
  stand_in::blas::Status state;
  float wavesCount;
  int reserved[4];
};

namespace stand_in::blas {
using Handle = STAND_IN_LT(Handle_t);
using Descriptor = STAND_IN_LT(MatmulDesc_t);
using Attribute = STAND_IN_LT(MatmulDescAttributes_t);
using Matrix = STAND_IN_LT(MatrixLayout_t);
using Algorithm = STAND_IN_LT(MatmulAlgo_t);
using Preference = STAND_IN_LT(MatmulPreference_t);
using Choice = STAND_IN_LT(MatmulHeuristicResult_t);

namespace api {
extern "C" {

Status STAND_IN_LT(Create)(Handle* out);
Status STAND_IN_LT(Destroy)(Handle handle);
Status STAND_IN_LT(MatrixLayoutCreate)(Matrix* out, Type type, uint64_t rows, uint64_t columns,
                                       int64_t stride);
Status STAND_IN_LT(MatrixLayoutDestroy)(Matrix matrix);
Status STAND_IN_LT(MatmulDescCreate)(Descriptor* out, Compute compute, Type scale);
Status STAND_IN_LT(MatmulDescDestroy)(Descriptor descriptor);
Status STAND_IN_LT(MatmulDescSetAttribute)(Descriptor descriptor, Attribute attribute,
                                           const void* value, size_t size);
Status STAND_IN_LT(MatmulPreferenceCreate)(Preference* out);
Status STAND_IN_LT(MatmulPreferenceDestroy)(Preference preference);
Status STAND_IN_LT(MatmulPreferenceSetAttribute)(Preference preference,
                                                 STAND_IN_LT(MatmulPreferenceAttributes_t),
                                                 const void* value, size_t size);
Status STAND_IN_LT(MatmulAlgoGetHeuristic)(Handle handle, Descriptor descriptor, Matrix a, Matrix b,
                                           Matrix c, Matrix d, Preference preference, int wanted,
                                           Choice* choices, int* found);
Status STAND_IN_LT(Matmul)(Handle handle, Descriptor descriptor, const void* alpha, const void* a,
                           Matrix a_layout, const void* b, Matrix b_layout, const void* beta,
                           const void* c, Matrix c_layout, void* d, Matrix d_layout,
                           const Algorithm* algorithm, void* workspace, size_t workspace_size,
                           STAND_IN(Stream_t) stream);

}  // extern "C"
}  // namespace api
}  // namespace stand_in::blas

using namespace stand_in::blas::api;
