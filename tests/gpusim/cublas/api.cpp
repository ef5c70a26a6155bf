// cuBLASLt's entry points.
#include <algorithm>
#include <cstring>

#include "cublas/matmul.h"
#include "driver/driver.h"
#include "driver/report.h"

using namespace gpusim;

namespace {

// The most that any kernel asks of a pitch or a bias, which the heuristic sees for itself.
constexpr uint64_t kVectorBytes = 16;
constexpr uint64_t kWorkspaceAlignment = 256;

struct Preference {
  uint64_t workspace_bytes = 0;
  // Of A, B, C and D.
  std::array<uint32_t, 4> alignments{256, 256, 256, 256};
};

// What the heuristic chooses: the most demanding algorithm that the caller's promises allow.
struct Algorithm {
  static constexpr uint64_t kMark = 0x616c676f72697468;

  uint64_t mark = kMark;
  Preference needs;
  std::array<uint8_t, 4> pitch_alignments;
  uint32_t bias_alignment;
  uint32_t operand_type, result_type;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

struct Library {
  struct Handle {};
  Handles<Handle> handles{"cuBLASLt handle"};
  Handles<Operation> operations{"matmul descriptor"};
  Handles<Layout> layouts{"matrix layout"};
  Handles<Preference> preferences{"preference"};
};

Library& library() {
  static auto& state = *new Library;
  return state;
}

cublasStatus_t call(const char* name, Needs needs, const std::function<void(Driver&)>& body) {
  switch (enter(name, needs, body)) {
    case CUDA_SUCCESS:
      return CUBLAS_STATUS_SUCCESS;
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_INVALID_HANDLE:
      return CUBLAS_STATUS_INVALID_VALUE;
    case CUDA_ERROR_NOT_SUPPORTED:
      return CUBLAS_STATUS_NOT_SUPPORTED;
    case CUDA_ERROR_OUT_OF_MEMORY:
      return CUBLAS_STATUS_ALLOC_FAILED;
    case CUDA_ERROR_NOT_INITIALIZED:
    case CUDA_ERROR_INVALID_CONTEXT:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
      return CUBLAS_STATUS_NOT_INITIALIZED;
    default:
      return CUBLAS_STATUS_EXECUTION_FAILED;
  }
}

struct Attribute {
  int number;
  const void* value;
  size_t bytes;

  template <typename T>
  void copy_to(T& field) const {
    if (!value || bytes != sizeof(T))
      fail(CUDA_ERROR_INVALID_VALUE, "attribute {} takes {} bytes, not {}", number, sizeof(T),
           value ? bytes : 0);
    std::memcpy(&field, value, bytes);
  }
  [[noreturn]] void reject() const { fail(CUDA_ERROR_NOT_SUPPORTED, "unknown attribute {}", number); }
};

void set(Operation& operation, const Attribute& attribute) {
  switch (attribute.number) {
    case CUBLASLT_MATMUL_DESC_COMPUTE_TYPE:
      return attribute.copy_to(operation.compute_type);
    case CUBLASLT_MATMUL_DESC_SCALE_TYPE:
      return attribute.copy_to(operation.scale_type);
    case CUBLASLT_MATMUL_DESC_POINTER_MODE:
      return attribute.copy_to(operation.pointer_mode);
    case CUBLASLT_MATMUL_DESC_TRANSA:
      return attribute.copy_to(operation.transpose_a);
    case CUBLASLT_MATMUL_DESC_TRANSB:
      return attribute.copy_to(operation.transpose_b);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
      return attribute.copy_to(operation.epilogue);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
      return attribute.copy_to(operation.bias);
    case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE:
      return attribute.copy_to(operation.bias_type);
    default:
      attribute.reject();
  }
}

void set(Layout& layout, const Attribute& attribute) {
  switch (attribute.number) {
    case CUBLASLT_MATRIX_LAYOUT_TYPE:
      return attribute.copy_to(layout.type);
    case CUBLASLT_MATRIX_LAYOUT_ORDER:
      return attribute.copy_to(layout.order);
    case CUBLASLT_MATRIX_LAYOUT_ROWS:
      return attribute.copy_to(layout.rows);
    case CUBLASLT_MATRIX_LAYOUT_COLS:
      return attribute.copy_to(layout.columns);
    case CUBLASLT_MATRIX_LAYOUT_LD:
      return attribute.copy_to(layout.pitch);
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:
      return attribute.copy_to(layout.batches);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
      return attribute.copy_to(layout.batch_stride);
    default:
      attribute.reject();
  }
}

void set(Preference& preference, const Attribute& attribute) {
  if (attribute.number == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
    return attribute.copy_to(preference.workspace_bytes);
  // No simulated algorithm splits a sum, so every mask allows them all.
  if (uint32_t mask = 0; attribute.number == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
    return attribute.copy_to(mask);
  const size_t matrix = attribute.number - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  if (matrix >= preference.alignments.size()) attribute.reject();
  uint32_t alignment = 0;
  attribute.copy_to(alignment);
  if (!std::has_single_bit(alignment))
    fail(CUDA_ERROR_INVALID_VALUE, "the alignment {} is not a power of two", alignment);
  preference.alignments[matrix] = alignment;
}

Problem make_problem(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                     const std::array<cublasLtMatrixLayout_t, 4>& layouts) {
  const Library& state = library();
  state.handles[handle];
  const Problem problem{state.operations[operation], state.layouts[layouts[0]], state.layouts[layouts[1]],
                        state.layouts[layouts[2] ? layouts[2] : layouts[3]], state.layouts[layouts[3]]};
  check_problem(problem);
  return problem;
}

uint64_t vector_alignment(uint64_t value) { return uint64_t{1} << std::countr_zero(value | kVectorBytes); }

Algorithm choose_algorithm(const Problem& problem, const Preference& preference) {
  Algorithm algorithm{.needs = preference, .operand_type = problem.a.type, .result_type = problem.d.type};
  algorithm.bias_alignment = vector_alignment(problem.operation.bias);
  int matrix = 0;
  for (const Layout* layout : {&problem.a, &problem.b, &problem.c, &problem.d}) {
    const int64_t strides = layout->pitch | (layout->batches > 1 ? layout->batch_stride : 0);
    algorithm.pitch_alignments[matrix++] = vector_alignment(strides * layout->element_bytes());
  }
  return algorithm;
}

// Without one from the caller, the library makes do with the pointers and workspace that it gets.
Algorithm algorithm_for(const Matmul& matmul, const cublasLtMatmulAlgo_t* given) {
  const Algorithm fitting = choose_algorithm(matmul.problem, {matmul.workspace_bytes, {1, 1, 1, 1}});
  if (!given) return fitting;
  Algorithm algorithm;
  std::memcpy(static_cast<void*>(&algorithm), given, sizeof(algorithm));
  if (algorithm.mark != Algorithm::kMark)
    fail(CUDA_ERROR_INVALID_VALUE, "the algorithm did not come from the heuristic");
  if (algorithm.operand_type != fitting.operand_type || algorithm.result_type != fitting.result_type ||
      !std::ranges::equal(algorithm.pitch_alignments, fitting.pitch_alignments, std::less_equal())) {
    fail(CUDA_ERROR_NOT_SUPPORTED, "the algorithm was chosen for other types or for better aligned strides");
  }
  return algorithm;
}

void check_pointer(const char* name, uint64_t address, uint64_t alignment) {
  if (address == 0) fail(CUDA_ERROR_INVALID_VALUE, "{} is null", name);
  if (address % alignment)
    fail(CUDA_ERROR_NOT_SUPPORTED, "{} is misaligned: the algorithm needs a multiple of {} bytes", name,
         alignment);
}

void check_arguments(const Matmul& matmul, const Algorithm& algorithm) {
  const Problem& problem = matmul.problem;
  const auto needed = [&](int matrix, const Layout& layout) {
    return std::max<uint64_t>(algorithm.needs.alignments[matrix], layout.element_bytes());
  };
  check_pointer("A", matmul.a, needed(0, problem.a));
  check_pointer("B", matmul.b, needed(1, problem.b));
  if (matmul.c || matmul.beta != 0) check_pointer("C", matmul.c, needed(2, problem.c));
  check_pointer("D", matmul.d, needed(3, problem.d));
  if (problem.operation.has_bias()) {
    check_pointer("the bias", problem.operation.bias,
                  std::max<uint64_t>(algorithm.bias_alignment, problem.d.element_bytes()));
  }
  if (matmul.c == matmul.d && problem.c != problem.d)
    fail(CUDA_ERROR_INVALID_VALUE, "C is D, but their layouts differ");
  if (matmul.workspace_bytes < algorithm.needs.workspace_bytes) {
    fail(CUDA_ERROR_INVALID_VALUE, "the workspace has {} bytes, but the algorithm needs {}",
         matmul.workspace_bytes, algorithm.needs.workspace_bytes);
  }
  if (matmul.workspace % kWorkspaceAlignment || (matmul.workspace_bytes && !matmul.workspace)) {
    fail(CUDA_ERROR_INVALID_VALUE, "the workspace is null or not aligned to {} bytes", kWorkspaceAlignment);
  }
}

double read_scale(const void* scale, int32_t type) {
  if (type == CUDA_R_64F) return out(static_cast<const double*>(scale));
  return type == CUDA_R_32F ? out(static_cast<const float*>(scale))
                            : Half::widen(out(static_cast<const uint16_t*>(scale)));
}

uint64_t depth_of(const Problem& problem) { return problem.a.rows * problem.a.columns / problem.d.rows; }

void report_matmul(const Problem& problem) {
  report_line(fmt::format(R"({{"event": "matmul", "m": {}, "n": {}, "k": {}, "batches": {}}})",
                          problem.d.rows, problem.d.columns, depth_of(problem), problem.d.batches));
}

struct StatusText {
  const char *name, *meaning;
};

StatusText describe(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS:
      return {"CUBLAS_STATUS_SUCCESS", "success"};
    case CUBLAS_STATUS_NOT_INITIALIZED:
      return {"CUBLAS_STATUS_NOT_INITIALIZED", "the library is not initialised"};
    case CUBLAS_STATUS_ALLOC_FAILED:
      return {"CUBLAS_STATUS_ALLOC_FAILED", "an allocation failed"};
    case CUBLAS_STATUS_INVALID_VALUE:
      return {"CUBLAS_STATUS_INVALID_VALUE", "invalid argument"};
    case CUBLAS_STATUS_EXECUTION_FAILED:
      return {"CUBLAS_STATUS_EXECUTION_FAILED", "the work failed on the device"};
    case CUBLAS_STATUS_NOT_SUPPORTED:
      return {"CUBLAS_STATUS_NOT_SUPPORTED", "not supported"};
    default:
      return {"<unknown>", "unknown status"};
  }
}

}  // namespace

const char* cublasLtGetStatusName(cublasStatus_t status) { return describe(status).name; }
const char* cublasLtGetStatusString(cublasStatus_t status) { return describe(status).meaning; }
size_t cublasLtGetVersion() { return 130000; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return call(__func__, Needs::Context, [&](Driver&) { library().handles.create(handle); });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return call(__func__, Needs::Nothing, [&](Driver&) { library().handles.destroy(handle); });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  return call(__func__, Needs::Nothing,
              [&](Driver&) { library().operations.create(operation, Operation{compute, scale}); });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return call(__func__, Needs::Nothing, [&](Driver&) { library().operations.destroy(operation); });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute, const void* value,
                                              size_t bytes) {
  return call(__func__, Needs::Nothing,
              [&](Driver&) { set(library().operations[operation], {attribute, value, bytes}); });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t pitch) {
  return call(__func__, Needs::Nothing,
              [&](Driver&) { library().layouts.create(layout, Layout{type, rows, columns, pitch}); });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return call(__func__, Needs::Nothing, [&](Driver&) { library().layouts.destroy(layout); });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                size_t bytes) {
  return call(__func__, Needs::Nothing,
              [&](Driver&) { set(library().layouts[layout], {attribute, value, bytes}); });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return call(__func__, Needs::Nothing, [&](Driver&) { library().preferences.create(preference); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return call(__func__, Needs::Nothing, [&](Driver&) { library().preferences.destroy(preference); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  return call(__func__, Needs::Nothing,
              [&](Driver&) { set(library().preferences[preference], {attribute, value, bytes}); });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
  return call(__func__, Needs::Context, [&](Driver&) {
    out(found) = 0;
    if (wanted < 1) fail(CUDA_ERROR_INVALID_VALUE, "at least one algorithm must be asked for");
    const Algorithm algorithm =
        choose_algorithm(make_problem(handle, operation, {a, b, c, d}), library().preferences[preference]);
    out(results) = {
        .workspaceSize = algorithm.needs.workspace_bytes, .state = CUBLAS_STATUS_SUCCESS, .wavesCount = 1};
    std::memcpy(&results->algo, &algorithm, sizeof(algorithm));
    *found = 1;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  return call(__func__, Needs::Context, [&](Driver& state) {
    const auto address = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
    const Problem problem = make_problem(handle, operation, {a_layout, b_layout, c_layout, d_layout});
    const Matmul matmul{.problem = problem,
                        .alpha = read_scale(alpha, problem.operation.scale_type),
                        .beta = read_scale(beta, problem.operation.scale_type),
                        .a = address(a),
                        .b = address(b),
                        .c = address(c),
                        .d = address(d),
                        .workspace = address(workspace),
                        .workspace_bytes = workspace_bytes};
    check_arguments(matmul, algorithm_for(matmul, algorithm));
    ++state.counts["matmuls"];
    state.counts["matmul_flops"] +=
        static_cast<int64_t>(2 * problem.d.rows * problem.d.columns * depth_of(problem) * problem.d.batches);
    const Work work = [&state, matmul] {
      run(matmul, state.memory);
      report_matmul(matmul.problem);
    };
    state.submit(stream, {work});
  });
}
