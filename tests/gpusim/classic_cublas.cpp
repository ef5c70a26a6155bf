// The matrix products of cuBLAS's older interface, which PyTorch calls, by way of cuBLASLt's.
#include <map>

#include <cublasLt.h>
#include <cublas_v2.h>

#include "driver/driver.h"

namespace {

struct Settings {
  cudaStream_t stream = nullptr;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
  void* workspace = nullptr;
  size_t workspace_bytes = 0;
};

// As with NVIDIA's, a handle is also one of cuBLASLt's.
std::map<cublasHandle_t, Settings>& handles() {
  static auto& all = *new std::map<cublasHandle_t, Settings>;
  return all;
}

cublasStatus_t with_settings(const char* name, cublasHandle_t handle,
                             const std::function<void(Settings&)>& body) {
  const CUresult status = gpusim::enter(name, gpusim::Needs::Nothing, [&](gpusim::Driver&) {
    if (!handles().contains(handle)) gpusim::fail(CUDA_ERROR_INVALID_HANDLE, "that is not a cuBLAS handle");
    body(handles()[handle]);
  });
  return status == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

class Matrices {
 public:
  Matrices(cudaDataType type, cublasOperation_t transpose, int rows, int columns, int pitch, int64_t stride,
           int count) {
    if (transpose != CUBLAS_OP_N) std::swap(rows, columns);
    cublasLtMatrixLayoutCreate(&layout_, type, rows, columns, pitch);
    cublasLtMatrixLayoutSetAttribute(layout_, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count, sizeof count);
    cublasLtMatrixLayoutSetAttribute(layout_, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride,
                                     sizeof stride);
  }
  Matrices(const Matrices&) = delete;
  Matrices& operator=(const Matrices&) = delete;
  ~Matrices() { cublasLtMatrixLayoutDestroy(layout_); }

  cublasLtMatrixLayout_t layout() const { return layout_; }

 private:
  cublasLtMatrixLayout_t layout_ = nullptr;
};

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  const cublasStatus_t status = cublasLtCreate(reinterpret_cast<cublasLtHandle_t*>(handle));
  if (status == CUBLAS_STATUS_SUCCESS)
    gpusim::enter(__func__, gpusim::Needs::Nothing, [&](gpusim::Driver&) { handles()[*handle]; });
  return status;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  gpusim::enter(__func__, gpusim::Needs::Nothing, [&](gpusim::Driver&) { handles().erase(handle); });
  return cublasLtDestroy(reinterpret_cast<cublasLtHandle_t>(handle));
}

// As the manual says, this also gives up the caller's workspace.
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return with_settings(__func__, handle, [&](Settings& it) { it = {.stream = stream, .math = it.math}; });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  return with_settings(__func__, handle, [&](Settings& it) {
    it.workspace = workspace;
    it.workspace_bytes = bytes;
  });
}

// Products are never less exact than their types, which every mode allows.
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return with_settings(__func__, handle, [&](Settings& it) { it.math = mode; });
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* mode) {
  return with_settings(__func__, handle, [&](const Settings& it) { gpusim::out(mode) = it.math; });
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t transpose_a,
                                          cublasOperation_t transpose_b, int m, int n, int k,
                                          const void* alpha, const void* a, cudaDataType a_type, int a_pitch,
                                          long long a_stride, const void* b, cudaDataType b_type, int b_pitch,
                                          long long b_stride, const void* beta, void* c, cudaDataType c_type,
                                          int c_pitch, long long c_stride, int count,
                                          cublasComputeType_t compute, cublasGemmAlgo_t /*algorithm*/) {
  Settings settings;
  const cublasStatus_t known = with_settings(__func__, handle, [&](const Settings& it) { settings = it; });
  if (known != CUBLAS_STATUS_SUCCESS || m == 0 || n == 0 || count == 0) return known;
  const Matrices lhs(a_type, transpose_a, m, k, a_pitch, a_stride, count);
  const Matrices rhs(b_type, transpose_b, k, n, b_pitch, b_stride, count);
  const Matrices result(c_type, CUBLAS_OP_N, m, n, c_pitch, c_stride, count);
  const cudaDataType scale = compute == CUBLAS_COMPUTE_64F   ? CUDA_R_64F
                             : compute == CUBLAS_COMPUTE_16F ? CUDA_R_16F
                                                             : CUDA_R_32F;
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatmulDescCreate(&operation, compute, scale);
  cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &transpose_a, sizeof transpose_a);
  cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSB, &transpose_b, sizeof transpose_b);
  const cublasStatus_t status =
      cublasLtMatmul(reinterpret_cast<cublasLtHandle_t>(handle), operation, alpha, a, lhs.layout(), b,
                     rhs.layout(), beta, c, result.layout(), c, result.layout(), nullptr, settings.workspace,
                     settings.workspace_bytes, settings.stream);
  cublasLtMatmulDescDestroy(operation);
  return status;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transpose_a,
                            cublasOperation_t transpose_b, int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType a_type, int a_pitch, const void* b,
                            cudaDataType b_type, int b_pitch, const void* beta, void* c, cudaDataType c_type,
                            int c_pitch, cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, transpose_a, transpose_b, m, n, k, alpha, a, a_type, a_pitch, 0,
                                    b, b_type, b_pitch, 0, beta, c, c_type, c_pitch, 0, 1, compute,
                                    algorithm);
}

#define GPUSIM_GEMMS(single, batched, Number, type, compute)                                                 \
  cublasStatus_t batched(cublasHandle_t handle, cublasOperation_t transpose_a,                               \
                         cublasOperation_t transpose_b, int m, int n, int k, const Number* alpha,            \
                         const Number* a, int a_pitch, long long a_stride, const Number* b, int b_pitch,     \
                         long long b_stride, const Number* beta, std::add_pointer_t<Number> c, int c_pitch,  \
                         long long c_stride, int count) {                                                    \
    return cublasGemmStridedBatchedEx(handle, transpose_a, transpose_b, m, n, k, alpha, a, type, a_pitch,    \
                                      a_stride, b, type, b_pitch, b_stride, beta, c, type, c_pitch,          \
                                      c_stride, count, compute, CUBLAS_GEMM_DEFAULT);                        \
  }                                                                                                          \
  cublasStatus_t single(cublasHandle_t handle, cublasOperation_t transpose_a, cublasOperation_t transpose_b, \
                        int m, int n, int k, const Number* alpha, const Number* a, int a_pitch,              \
                        const Number* b, int b_pitch, const Number* beta, std::add_pointer_t<Number> c,      \
                        int c_pitch) {                                                                       \
    return batched(handle, transpose_a, transpose_b, m, n, k, alpha, a, a_pitch, 0, b, b_pitch, 0, beta, c,  \
                   c_pitch, 0, 1);                                                                           \
  }

GPUSIM_GEMMS(cublasSgemm, cublasSgemmStridedBatched, float, CUDA_R_32F, CUBLAS_COMPUTE_32F)
GPUSIM_GEMMS(cublasDgemm, cublasDgemmStridedBatched, double, CUDA_R_64F, CUBLAS_COMPUTE_64F)
