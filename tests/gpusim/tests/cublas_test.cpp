#include <bit>

#include <cublasLt.h>

#include "gpu.h"
#include "tests/gpusim/floats.h"

namespace gpusim::testing {
namespace {

struct Matrix {
  cudaDataType type = CUDA_R_32F;
  uint64_t rows = 0, columns = 0;
  int64_t pitch = 8;
  int32_t order = CUBLASLT_ORDER_COL;
  int32_t batches = 2;
  int64_t batch_stride = 64;
  CUdeviceptr address = 0;

  size_t index(int batch, int row, int column) const {
    return batch * batch_stride + (order == CUBLASLT_ORDER_COL ? column * pitch + row : row * pitch + column);
  }
};

constexpr size_t kElements = 128;

// Small integers, whose products and sums are exact in every type.
double sample(size_t index) { return static_cast<double>(index * index % 7) - 3; }

std::vector<std::byte> encode(const std::vector<double>& values, cudaDataType type) {
  std::vector<std::byte> bytes;
  const auto append = [&](auto value) {
    const auto piece = std::bit_cast<std::array<std::byte, sizeof(value)>>(value);
    bytes.insert(bytes.end(), piece.begin(), piece.end());
  };
  for (const double value : values) {
    if (type == CUDA_R_64F) append(value);
    if (type == CUDA_R_32F) append(static_cast<float>(value));
    if (type == CUDA_R_16F) append(Half::narrow(value));
    if (type == CUDA_R_16BF) append(BrainFloat::narrow(value));
  }
  return bytes;
}

std::vector<double> samples() {
  std::vector<double> values(kElements);
  for (size_t i = 0; i < kElements; ++i) values[i] = sample(i);
  return values;
}

void* pointer(CUdeviceptr address) { return std::bit_cast<void*>(address); }

// D = 2 op(A) B - D + bias, in place, with 3 x 5 results and a depth of 4.
struct Call {
  Gpu gpu;
  Matrix a, b, d;
  int32_t transpose_a = CUBLAS_OP_N;
  CUdeviceptr bias = 0, workspace = gpu.allocate(1024);
  int32_t bias_type = -1;
  uint64_t promised_workspace = 512, workspace_bytes = 512;
  uint32_t promised_a_alignment = 256;

  explicit Call(cudaDataType in = CUDA_R_32F, cudaDataType out = CUDA_R_32F)
      : a{in, 3, 4}, b{in, 4, 5}, d{out, 3, 5} {
    for (Matrix* matrix : {&a, &b, &d}) matrix->address = gpu.upload(encode(samples(), matrix->type));
  }

  void add_bias() { bias = gpu.upload(encode(samples(), d.type)); }

  static cublasLtMatrixLayout_t describe(const Matrix& matrix) {
    cublasLtMatrixLayout_t layout = nullptr;
    REQUIRE(cublasLtMatrixLayoutCreate(&layout, matrix.type, matrix.rows, matrix.columns, matrix.pitch) == 0);
    REQUIRE(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_ORDER, &matrix.order, 4) == 0);
    REQUIRE(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &matrix.batches,
                                             4) == 0);
    REQUIRE(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                             &matrix.batch_stride, 8) == 0);
    return layout;
  }

  cublasLtMatmulDesc_t describe_operation() const {
    const bool wide = a.type == CUDA_R_64F;
    const uint32_t epilogue = bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
    cublasLtMatmulDesc_t operation = nullptr;
    REQUIRE(cublasLtMatmulDescCreate(&operation, wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                                     wide ? CUDA_R_64F : CUDA_R_32F) == 0);
    REQUIRE(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &transpose_a, 4) == 0);
    REQUIRE(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, 4) == 0);
    REQUIRE(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, 8) == 0);
    REQUIRE(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, &bias_type, 4) ==
            0);
    return operation;
  }

  cublasLtMatmulPreference_t describe_promises() const {
    cublasLtMatmulPreference_t preference = nullptr;
    REQUIRE(cublasLtMatmulPreferenceCreate(&preference) == 0);
    REQUIRE(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                 &promised_workspace, 8) == 0);
    REQUIRE(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                                                 &promised_a_alignment, 4) == 0);
    return preference;
  }

  cublasStatus_t run() const {
    cublasLtHandle_t handle = nullptr;
    REQUIRE(cublasLtCreate(&handle) == 0);
    cublasLtMatmulDesc_t operation = describe_operation();
    const std::array layouts{describe(a), describe(b), describe(d)};
    cublasLtMatmulHeuristicResult_t choice;
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle, operation, layouts[0], layouts[1], layouts[2], layouts[2],
                                       describe_promises(), 1, &choice, &found);
    if (status != CUBLAS_STATUS_SUCCESS) return status;
    const cudaDataType scale = a.type == CUDA_R_64F ? CUDA_R_64F : CUDA_R_32F;
    return cublasLtMatmul(handle, operation, encode({2}, scale).data(), pointer(a.address), layouts[0],
                          pointer(b.address), layouts[1], encode({-1}, scale).data(), pointer(d.address),
                          layouts[2], pointer(d.address), layouts[2], &choice.algo, pointer(workspace),
                          workspace_bytes, nullptr);
  }

  // With the gaps between the rows, which must stay as they were.
  std::vector<std::byte> expected() const {
    std::vector<double> values = samples();
    for (int element = 0; element < 2 * 3 * 5; ++element) {
      const int batch = element / 15, row = element % 3, column = element / 3 % 5;
      double sum = 0;
      for (int k = 0; k < 4; ++k) {
        sum += sample(transpose_a ? a.index(batch, k, row) : a.index(batch, row, k)) *
               sample(b.index(batch, k, column));
      }
      double& value = values[d.index(batch, row, column)];
      value = 2 * sum - value + (bias ? sample(row) : 0);
    }
    return encode(values, d.type);
  }

  void check() {
    REQUIRE(run() == CUBLAS_STATUS_SUCCESS);
    CHECK(gpu.download<std::byte>(d.address, expected().size()) == expected());
  }
};

TEST_CASE("matmul with a bias works in each combination of types") {
  const auto [in, out] = GENERATE(table<cudaDataType, cudaDataType>({{CUDA_R_64F, CUDA_R_64F},
                                                                     {CUDA_R_32F, CUDA_R_32F},
                                                                     {CUDA_R_16F, CUDA_R_16F},
                                                                     {CUDA_R_16F, CUDA_R_32F},
                                                                     {CUDA_R_16BF, CUDA_R_16BF},
                                                                     {CUDA_R_16BF, CUDA_R_32F}}));
  Call call(in, out);
  call.add_bias();
  call.check();
}

TEST_CASE("matmul follows orders, transposition and batch strides") {
  const int choices = GENERATE(range(0, 32));
  Call call;
  call.a.order = choices & 1;
  call.b.order = choices >> 1 & 1;
  call.d.order = choices >> 2 & 1;
  call.transpose_a = choices >> 3 & 1;
  if (call.transpose_a) std::swap(call.a.rows, call.a.columns);
  if (choices & 16) call.b.batch_stride = 0;
  call.check();
}

TEST_CASE("a matmul that breaks one of the manual's rules fails") {
  constexpr cublasStatus_t kInvalid = CUBLAS_STATUS_INVALID_VALUE, kUnsupported = CUBLAS_STATUS_NOT_SUPPORTED,
                           kFailed = CUBLAS_STATUS_EXECUTION_FAILED;
  struct Planted {
    void (*spoil)(Call&);
    cublasStatus_t status;
    std::string message;
  };
  const std::vector<Planted> faults = {
      {[](Call& call) { call.a.pitch = 2; }, kInvalid, "leading dimension of A"},
      {[](Call& call) { call.b.rows = 3; }, kInvalid, "op(B) is 3 x 5"},
      {[](Call& call) { call.b.batches = 1; }, kInvalid, "batch count"},
      {[](Call& call) { call.d.type = CUDA_R_16F; }, kUnsupported, "combination of types"},
      {[](Call& call) { call.a.address += 16; }, kUnsupported, "A is misaligned"},
      {[](Call& call) { call.a.address += 16, call.promised_a_alignment = 16; }, CUBLAS_STATUS_SUCCESS, ""},
      {[](Call& call) { call.workspace += 16; }, kInvalid, "not aligned to 256"},
      {[](Call& call) { call.workspace_bytes = 256; }, kInvalid, "the algorithm needs 512"},
      {[](Call& call) { call.workspace += 768; }, kFailed, "out-of-bounds workspace"},
      {[](Call& call) { call.workspace = call.b.address; }, kFailed, "operand B overlaps the workspace"},
      {[](Call& call) { call.add_bias(), call.d.order = CUBLASLT_ORDER_ROW; }, kUnsupported, "column order"},
      {[](Call& call) { call.add_bias(), call.bias_type = CUDA_R_16BF; }, kUnsupported, "type of D"},
      {[](Call& call) { call.bias = call.gpu.allocate(12); }, kFailed, "bias reads unwritten memory"},
      {[](Call& call) { call.a.address = call.gpu.allocate(512); }, kFailed,
       "operand A reads unwritten memory"},
      {[](Call& call) { call.d.address = call.gpu.allocate(512); }, kFailed,
       "operand C reads unwritten memory"},
      {[](Call& call) { call.b.batch_stride = 100; }, kFailed, "out-of-bounds operand B"},
      {[](Call& call) { cuMemFree(call.a.address); }, kFailed, "use after free"},
      {[](Call& call) { call.a.address = call.d.address; }, kFailed, "operand A overlaps D"},
      {[](Call& call) { call.d.batch_stride = 8; }, kFailed, "overlap each other"},
  };
  for (const Planted& fault : faults) {
    INFO(fault.message);
    Call call;
    fault.spoil(call);
    // What fails on the device does so only once the stream runs.
    CHECK(call.run() == (fault.status == kFailed ? CUBLAS_STATUS_SUCCESS : fault.status));
    CHECK_THAT(gpusim_last_fault(), mentions(fault.message));
    CHECK((cuCtxSynchronize() != CUDA_SUCCESS) == (fault.status == kFailed));
  }
}

TEST_CASE("a matmul clashes with another stream's fill of the bytes that it uses, and no others") {
  struct Planted {
    CUdeviceptr (*address)(const Call&);
    // Empty if the two do not clash.
    std::string message;
  };
  const std::vector<Planted> fills = {
      {[](const Call& call) { return call.a.address + 8; }, "reads offset 8"},
      {[](const Call& call) { return call.a.address + 12; }, ""},
      {[](const Call& call) { return call.b.address + 256; }, "reads offset 256"},
      {[](const Call& call) { return call.bias; }, "reads offset 0"},
      {[](const Call& call) { return call.d.address + 32; }, "offset 32"},
      {[](const Call& call) { return call.workspace + 508; }, "writes offset 508"},
      {[](const Call& call) { return call.workspace + 512; }, ""},
  };
  for (const Planted& fill : fills) {
    INFO(fill.message);
    Call call;
    call.add_bias();
    CUstream other = nullptr;
    REQUIRE(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS);
    REQUIRE(call.run() == CUBLAS_STATUS_SUCCESS);
    REQUIRE(cuMemsetD32Async(fill.address(call), 0, 1, other) == CUDA_SUCCESS);
    CHECK((cuCtxSynchronize() == CUDA_SUCCESS) == fill.message.empty());
    if (!fill.message.empty())
      CHECK_THAT(gpusim_last_fault(),
                 mentions("missing wait: cublasLtMatmul on the default stream") && mentions(fill.message));
  }
}

TEST_CASE("an attribute that is unknown or of the wrong size is refused") {
  const Call call;
  const uint64_t zero = 0;
  cublasLtMatmulDesc_t operation = call.describe_operation();
  CHECK(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &zero, 8) ==
        CUBLAS_STATUS_INVALID_VALUE);
  CHECK(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM, &zero, 1) ==
        CUBLAS_STATUS_NOT_SUPPORTED);
  CHECK(cublasLtMatmulDescDestroy(operation) == CUBLAS_STATUS_SUCCESS);
  CHECK(cublasLtMatmulDescDestroy(operation) == CUBLAS_STATUS_INVALID_VALUE);
}

}  // namespace
}  // namespace gpusim::testing
