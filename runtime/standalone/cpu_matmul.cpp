#include "runtime/standalone/cpu_matmul.h"

#include <algorithm>
#include <climits>

#include <cblas.h>
#include <omp.h>

#include "runtime/error.h"
#include "runtime/matmul_tiles.h"
#include "runtime/shared_library.h"

namespace cutline {
namespace {

using namespace tiles;

// OpenBLAS has a fixed number of packing buffers, one for each caller. Distributions build it with this many.
constexpr int64_t kMostCallers = 64;

struct Blas {
  SharedLibrary library;

  CUTLINE_IMPORT(library, cblas_sgemm);
  CUTLINE_IMPORT(library, cblas_dgemm);
  // Of the OpenMP runtime that OpenBLAS was built with, if any.
  // Under Python that is not ours, and may be PyTorch's.
  int (*get_threads)() = library.optional_function<int()>("omp_get_max_threads");
  void (*set_threads)(int) = library.optional_function<void(int)>("omp_set_num_threads");
};

// Keeps OpenBLAS on the calling thread, and then gives that thread its own setting back.
class SerialBlas {
 public:
  explicit SerialBlas(const Blas& blas) : blas_(blas), before_(blas.get_threads ? blas.get_threads() : 0) {
    omp_set_num_threads(1);
    if (before_ > 0) blas_.set_threads(1);
  }
  SerialBlas(const SerialBlas&) = delete;
  SerialBlas& operator=(const SerialBlas&) = delete;
  ~SerialBlas() {
    if (before_ > 0) blas_.set_threads(before_);
  }

 private:
  const Blas& blas_;
  int before_;
};

const Blas* open_blas() {
  const Blas* blas = new Blas{SharedLibrary::open(
      {"libopenblas.so.0"}, "matmuls on the CPU need OpenBLAS (on Debian, the package libopenblas0)")};
  auto* const set_threads = blas->library.function<void(int)>("openblas_set_num_threads");
  // This call also sets OpenMP's own thread count. Inside a region, that lasts only as long as the region.
#pragma omp parallel num_threads(1)
  {
    const SerialBlas serial(*blas);
    set_threads(1);
  }
  return blas;
}

const Blas& blas() {
  static const Blas* const functions = open_blas();
  return *functions;
}

template <typename T>
void gemm(const Window& tile, int64_t depth, const Matrix& lhs, const Matrix& rhs, bool add,
          const Matrix& sums) {
  const auto call = [&](auto* function) {
    function(CblasRowMajor, lhs.transposed ? CblasTrans : CblasNoTrans,
             rhs.transposed ? CblasTrans : CblasNoTrans, tile.rows, tile.columns, depth, 1, row_of<T>(lhs, 0),
             lhs.pitch, row_of<T>(rhs, 0), rhs.pitch, add ? 1 : 0, row_of<T>(sums, 0), sums.pitch);
  };
  if constexpr (std::is_same_v<T, double>) {
    call(blas().cblas_dgemm);
  } else {
    call(blas().cblas_sgemm);
  }
}

template <typename T>
void multiply_tile(const MatmulCall& call, const Window& tile) {
  const DType dtype = call.result_type;
  const Matrix sums = corner(call.result, dtype, tile);
  if (call.bias)
    spread_bias(reinterpret_cast<const T*>(call.bias) + tile.column, tile, call.accumulate, sums);
  gemm<T>(tile, call.size.depth, corner(call.lhs, dtype, {tile.matrix, tile.row, 0}),
          corner(call.rhs, dtype, {tile.matrix, 0, tile.column}), call.accumulate || call.bias, sums);
}

// BLAS takes sizes as ints. Widened pieces are small, so only what it reads in place can be too large.
void check_blas_limits(const MatmulCall& call) {
  int64_t largest = is_half(call.result_type) ? 0 : call.result.pitch;
  if (!is_half(call.size.operands))
    largest = std::max({largest, call.size.depth, call.lhs.pitch, call.rhs.pitch});
  if (largest > INT_MAX)
    throw UserError("a matmul has rows of {} elements; BLAS allows {}", largest, INT_MAX);
}

}  // namespace

void cpu_matmul(const MatmulCall& call, int threads) {
  // Nothing may throw inside the parallel region.
  check_blas_limits(call);
  blas();

  const MatmulSize& size = call.size;
  const MatmulTiling tiling = tile_matmul(size);
  const int64_t count = size.batch * tiling.row_tiles * tiling.column_tiles;
  int64_t workers = std::min({int64_t{threads}, ceil_div(count, tiling.grain), kMostCallers});
  if (tiling.scratch_bytes > 0)
    workers = std::min(workers, std::ssize(call.workspace) / tiling.scratch_bytes);
  ensure(workers > 0, "a matmul's workspace is too small");

#pragma omp parallel num_threads(workers)
  {
    const SerialBlas serial(blas());
    auto* scratch =
        reinterpret_cast<float*>(call.workspace.data() + omp_get_thread_num() * tiling.scratch_bytes);
#pragma omp for schedule(dynamic, tiling.grain) nowait
    for (int64_t index = 0; index < count; ++index) {
      const Window tile = tile_at(size, tiling, index);
      if (is_half(size.operands)) {
        multiply_half_tile(call, tile, tiling, scratch, gemm<float>);
      } else if (size.operands == DType::F64) {
        multiply_tile<double>(call, tile);
      } else if (is_summed_in_runs(size)) {
        multiply_in_runs(call, tile, gemm<float>);
      } else {
        multiply_tile<float>(call, tile);
      }
    }
  }
}

}  // namespace cutline
