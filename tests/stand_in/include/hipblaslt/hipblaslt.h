// hipBLASLt as of ROCm 7: a product of float matrices, with a bias.
#pragma once
#include "../hip/hip_runtime_api.h"

#define STAND_IN_LT(name) hipblasLt##name

enum hipDataType { HIP_R_32F = 0 };
enum hipblasComputeType_t { HIPBLAS_COMPUTE_32F = 2 };
enum hipblasStatus_t {
  HIPBLAS_STATUS_SUCCESS = 0,
  HIPBLAS_STATUS_INVALID_VALUE = 3,
  HIPBLAS_STATUS_EXECUTION_FAILED = 5,
};
enum hipblasLtEpilogue_t { HIPBLASLT_EPILOGUE_DEFAULT = 1, HIPBLASLT_EPILOGUE_BIAS = 4 };
enum hipblasLtMatmulDescAttributes_t {
  HIPBLASLT_MATMUL_DESC_EPILOGUE = 2,
  HIPBLASLT_MATMUL_DESC_BIAS_POINTER = 3,
  HIPBLASLT_MATMUL_DESC_BIAS_DATA_TYPE = 4,
};
enum hipblasLtMatmulPreferenceAttributes_t { HIPBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1 };
struct hipblasLtMatmulAlgo_t {
  uint8_t data[16];
  size_t max_workspace_bytes;
};
using hipblasLtHandle_t = void*;

namespace stand_in::blas {
using Status = hipblasStatus_t;
using Type = hipDataType;
using Compute = hipblasComputeType_t;
}  // namespace stand_in::blas

#include "../stand_in/blaslt.h"
