// cuBLASLt is column-major, and a row-major matrix read as column-major is its transpose. So we ask for
// result^T = rhs^T x lhs^T: the library's A is our rhs, its B our lhs, and its bias, which runs down a column
// of D, runs along a row of our result.
#include "runtime/cuda/cublas.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <mutex>

#include <cublasLt.h>

#include "runtime/cuda/driver.h"
#include "runtime/cuda/pip_folders.h"
#include "runtime/error.h"
#include "runtime/shared_library.h"

namespace cutline {
namespace {

// The most that any kernel asks of a matrix, and what the library demands of the workspace.
constexpr uint32_t kFullAlignment = 256;

struct Api {
  SharedLibrary library;

  CUTLINE_IMPORT(library, cublasLtCreate);
  CUTLINE_IMPORT(library, cublasLtDestroy);
  CUTLINE_IMPORT(library, cublasLtGetStatusName);
  CUTLINE_IMPORT(library, cublasLtMatmul);
  CUTLINE_IMPORT(library, cublasLtMatmulAlgoGetHeuristic);
  CUTLINE_IMPORT(library, cublasLtMatmulDescCreate);
  CUTLINE_IMPORT(library, cublasLtMatmulDescDestroy);
  CUTLINE_IMPORT(library, cublasLtMatmulDescSetAttribute);
  CUTLINE_IMPORT(library, cublasLtMatmulPreferenceCreate);
  CUTLINE_IMPORT(library, cublasLtMatmulPreferenceDestroy);
  CUTLINE_IMPORT(library, cublasLtMatmulPreferenceSetAttribute);
  CUTLINE_IMPORT(library, cublasLtMatrixLayoutCreate);
  CUTLINE_IMPORT(library, cublasLtMatrixLayoutDestroy);
  CUTLINE_IMPORT(library, cublasLtMatrixLayoutSetAttribute);
};

// A library that is newer than the driver opens, but then fails to start.
SharedLibrary open_cublas() {
  int version = 0;
  check_cuda(driver().cuDriverGetVersion(&version), "give its version");
  if (version < 13000)
    return SharedLibrary::open({"libcublasLt.so.12"},
                               "matmuls with this CUDA driver need cuBLAS 12; pip install "
                               "nvidia-cublas-cu12, or put it on the library path",
                               pip_cuda_folders());
  return SharedLibrary::open(
      {"libcublasLt.so.13", "libcublasLt.so.12"},
      "matmuls on a GPU need cuBLAS 12 or 13; pip install nvidia-cublas, or put it on the library path",
      pip_cuda_folders());
}

const Api& api() {
  static const Api* const functions = new Api{open_cublas()};
  return *functions;
}

void check(cublasStatus_t status, std::string_view action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw SystemError("cuBLASLt failed to {}: {}", action, api().cublasLtGetStatusName(status));
}

// One of the library's objects, with the function that destroys it.
template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

cudaDataType cuda_type(DType dtype) {
  switch (dtype) {
    case DType::F64:
      return CUDA_R_64F;
    case DType::F32:
      return CUDA_R_32F;
    case DType::F16:
      return CUDA_R_16F;
    case DType::BF16:
      return CUDA_R_16BF;
    default:
      fail_internally("a matmul of a type that is not a float");
  }
}

uint32_t alignment_of(const std::byte* pointer, int64_t step_bytes = 0) {
  return uint32_t{1} << std::countr_zero(reinterpret_cast<uintptr_t>(pointer) | step_bytes | kFullAlignment);
}

// Of every matrix in the batch.
uint32_t alignment_of(const MatmulCall::Matrix& matrix, DType dtype) {
  return alignment_of(matrix.data, matrix.batch_stride * size_of(dtype));
}

std::span<std::byte> aligned_part(std::span<std::byte> workspace) {
  void* start = workspace.data();
  size_t bytes = workspace.size();
  if (!std::align(kFullAlignment, 1, start, bytes)) return {};
  return {static_cast<std::byte*>(start), bytes};
}

// `rows` and `columns` are ours, before any transposing.
Owned<cublasLtMatrixLayout_t> describe_matrix(const MatrixLayout& matrix, DType dtype, int64_t rows,
                                              int64_t columns, int32_t batch) {
  cublasLtMatrixLayout_t layout = nullptr;
  if (!matrix.transposed) std::swap(rows, columns);
  check(api().cublasLtMatrixLayoutCreate(&layout, cuda_type(dtype), rows, columns, matrix.pitch),
        "describe a matrix");
  Owned<cublasLtMatrixLayout_t> owned(layout, api().cublasLtMatrixLayoutDestroy);
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    check(api().cublasLtMatrixLayoutSetAttribute(layout, attribute, &value, sizeof value),
          "describe a batch");
  };
  if (batch > 1) {
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }
  return owned;
}

Owned<cublasLtMatmulDesc_t> describe_operation(const MatmulCall& call) {
  // CUBLAS_COMPUTE_32F keeps all of f32's bits; TF32 would have to be asked for.
  const bool wide = call.size.operands == DType::F64;
  cublasLtMatmulDesc_t operation = nullptr;
  check(api().cublasLtMatmulDescCreate(&operation, wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                                       wide ? CUDA_R_64F : CUDA_R_32F),
        "describe a matmul");
  Owned<cublasLtMatmulDesc_t> owned(operation, api().cublasLtMatmulDescDestroy);
  const auto set = [&]<typename T>(cublasLtMatmulDescAttributes_t attribute, T value) {
    check(api().cublasLtMatmulDescSetAttribute(operation, attribute, static_cast<const void*>(&value),
                                               sizeof(T)),
          "describe a matmul");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, static_cast<int32_t>(call.rhs.transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
  set(CUBLASLT_MATMUL_DESC_TRANSB, static_cast<int32_t>(call.lhs.transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
  if (call.bias) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, static_cast<uint32_t>(CUBLASLT_EPILOGUE_BIAS));
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, static_cast<const void*>(call.bias));
  }
  return owned;
}

struct Description {
  explicit Description(const MatmulCall& call)
      : operation(describe_operation(call)),
        a(describe_matrix(call.rhs, call.size.operands, call.size.depth, call.size.columns, call.size.batch)),
        b(describe_matrix(call.lhs, call.size.operands, call.size.rows, call.size.depth, call.size.batch)),
        d(describe_matrix(call.result, call.result_type, call.size.rows, call.size.columns,
                          call.size.batch)) {}

  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> a, b, d;
};

Owned<cublasLtMatmulPreference_t> describe_limits(const MatmulCall& call) {
  cublasLtMatmulPreference_t limits = nullptr;
  check(api().cublasLtMatmulPreferenceCreate(&limits), "describe a search");
  Owned<cublasLtMatmulPreference_t> owned(limits, api().cublasLtMatmulPreferenceDestroy);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check(api().cublasLtMatmulPreferenceSetAttribute(limits, attribute, &value, sizeof value),
          "describe a search");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(aligned_part(call.workspace).size()));
  // The other schemes add a split depth's partial sums in the result's type, which may have only 16 bits.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      static_cast<uint32_t>(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(call.rhs, call.size.operands));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(call.lhs, call.size.operands));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(call.result, call.result_type));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(call.result, call.result_type));
  return owned;
}

Owned<cublasLtHandle_t> make_handle(const Gpu& gpu) {
  const ContextScope scope(gpu);
  cublasLtHandle_t handle = nullptr;
  check(api().cublasLtCreate(&handle), "start");
  return {handle, api().cublasLtDestroy};
}

// All that the choice of an algorithm depends on.
std::vector<int64_t> key_of(const MatmulCall& call) {
  const MatmulSize& size = call.size;
  std::vector<int64_t> key{size.batch,
                           size.rows,
                           size.columns,
                           size.depth,
                           static_cast<int64_t>(size.operands),
                           static_cast<int64_t>(call.result_type),
                           call.bias ? alignment_of(call.bias) : 0,
                           std::ssize(aligned_part(call.workspace))};
  for (const MatmulCall::Matrix& matrix : {call.lhs, call.rhs, call.result}) {
    key.insert(key.end(), {matrix.transposed, matrix.pitch, matrix.batch_stride, alignment_of(matrix.data)});
  }
  return key;
}

}  // namespace

struct Cublas::State {
  explicit State(int ordinal) : gpu(ordinal), handle(make_handle(gpu)) {}

  // Keeps the context that the handle belongs to.
  Gpu gpu;
  Owned<cublasLtHandle_t> handle;
  std::mutex mutex;
  // The search takes tens of microseconds, longer than many matmuls. Empty where it found nothing.
  std::map<std::vector<int64_t>, std::optional<cublasLtMatmulAlgo_t>> algorithms;

  std::optional<cublasLtMatmulAlgo_t> algorithm_for(const MatmulCall& call, const Description& described) {
    std::vector<int64_t> key = key_of(call);
    const std::scoped_lock lock(mutex);
    if (const auto known = algorithms.find(key); known != algorithms.end()) return known->second;

    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const cublasStatus_t status = api().cublasLtMatmulAlgoGetHeuristic(
        handle.get(), described.operation.get(), described.a.get(), described.b.get(), described.d.get(),
        described.d.get(), describe_limits(call).get(), 1, &best, &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "choose a matmul kernel");
    const bool usable = status == CUBLAS_STATUS_SUCCESS && found > 0 && best.state == CUBLAS_STATUS_SUCCESS;
    return algorithms[std::move(key)] = usable ? std::optional(best.algo) : std::nullopt;
  }
};

Cublas::Cublas(int device_ordinal) : state_(std::make_unique<State>(device_ordinal)) {}

Cublas::~Cublas() = default;

bool Cublas::try_matmul(const MatmulCall& call, void* stream) {
  // The library's search has been seen to pick a kernel that then faults on such a bias.
  if (call.bias && alignment_of(call.bias) < 16) return false;
  const Description described(call);
  const std::optional<cublasLtMatmulAlgo_t> algorithm = state_->algorithm_for(call, described);
  if (!algorithm) return false;

  const auto multiply = [&](auto alpha) {
    const decltype(alpha) beta = call.accumulate ? 1 : 0;
    const std::span<std::byte> workspace = aligned_part(call.workspace);
    return api().cublasLtMatmul(state_->handle.get(), described.operation.get(), &alpha, call.rhs.data,
                                described.a.get(), call.lhs.data, described.b.get(), &beta, call.result.data,
                                described.d.get(), call.result.data, described.d.get(), &*algorithm,
                                workspace.data(), workspace.size(), static_cast<cudaStream_t>(stream));
  };
  const cublasStatus_t status = call.size.operands == DType::F64 ? multiply(1.0) : multiply(1.0F);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
  check(status, "run a matmul");
  return true;
}

}  // namespace cutline
