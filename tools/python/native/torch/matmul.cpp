#include "tools/python/native/torch/matmul.h"

#include <algorithm>

#include "runtime/cpu/vector_matmul.h"
#include "runtime/error.h"
#include "runtime/shares.h"
#include "tools/python/native/torch/tensor.h"

namespace cutline::torch {
namespace {

bool is_thin(const MatmulSize& size) { return std::min({size.rows, size.columns, size.depth}) < 32; }

// Null where BLAS is as fast, or has not been timed against these.
tiles::VectorMatmul own_kernel_for(const MatmulSize& size) {
  // Below these sizes most of a block of sums is idle.
  if (size.operands != DType::F32 || size.rows < 4 || size.columns < 8 || size.depth == 0) return nullptr;
#ifdef __x86_64__
  if (__builtin_cpu_is("amd")) return tiles::avx512_matmul() ? tiles::avx512_matmul() : tiles::avx2_matmul();
  if (__builtin_cpu_is("intel")) return tiles::wide_avx512_matmul();
#endif
  return nullptr;
}

// Where a few deep tiles do not, BLAS can still split the depth.
bool keeps_threads_busy(const MatmulSize& size, const MatmulTiling& tiling) {
  return tiling.grain > 1 || size.batch * tiling.row_tiles * tiling.column_tiles >= thread_count();
}

void for_each_tile(const MatmulSize& size, const MatmulTiling& tiling, int64_t most_workers,
                   const std::function<void(const tiles::Window&, int64_t worker)>& visit) {
  const int64_t count = size.batch * tiling.row_tiles * tiling.column_tiles;
  Shares shares(count, tiling.grain, std::min(most_workers, thread_count()));
  on_threads(shares.workers(), [&](int64_t worker) {
    shares.work(worker, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) visit(tiles::tile_at(size, tiling, index), worker);
    });
  });
}

tiles::FloatProduct float_product(Device device) {
  using namespace tiles;
  return [device](const Window& tile, int64_t depth, const Matrix& lhs, const Matrix& rhs, bool add,
                  const Matrix& sums) {
    const MatmulCall part{.size = {tile.rows, tile.columns, depth, DType::F32},
                          .lhs = lhs,
                          .rhs = rhs,
                          .result = sums,
                          .accumulate = add};
    const VectorMatmul kernel = own_kernel_for(part.size);
    kernel ? kernel(part, {.rows = tile.rows, .columns = tile.columns}) : multiply(part, device);
  };
}

}  // namespace

void multiply(const MatmulCall& call, Device device) {
  const auto& [rows, columns, depth, dtype, batch] = call.size;
  const auto wrap = [&](const MatmulCall::Matrix& matrix, int64_t height, int64_t width) {
    const std::array shape{call.size.batch, height, width};
    const std::array strides{matrix.batch_stride, matrix.offset_of(0, 1, 0), matrix.offset_of(0, 0, 1)};
    const size_t rank = call.size.batch == 1 ? 2 : 3;
    return Tensor::over(matrix.data, call.result_type, std::span(shape).last(rank),
                        std::span(strides).last(rank), device);
  };
  const Tensor lhs = wrap(call.lhs, rows, depth), rhs = wrap(call.rhs, depth, columns);
  const Tensor result = wrap(call.result, rows, columns);
  const MatmulFunctions& functions = matmul_functions(device);
  Status status = 0;
  if (call.bias) {
    ensure(!call.accumulate, "a matmul both has a bias and adds to its result");
    const Tensor bias = Tensor::over(call.bias, dtype, std::array{columns}, std::array{int64_t{1}}, device);
    status = functions.addmm(result.get(), bias.get(), lhs.get(), rhs.get(), 1, 1);
  } else if (call.accumulate) {
    status = (batch == 1 ? functions.addmm : functions.baddbmm)(result.get(), result.get(), lhs.get(),
                                                                rhs.get(), 1, 1);
  } else {
    status = (batch == 1 ? functions.mm : functions.bmm)(result.get(), lhs.get(), rhs.get());
  }
  check(status, "multiply two matrices");
}

void multiply_on_cpu(const MatmulCall& call, Device device) {
  using namespace tiles;
  const MatmulTiling tiling = tile_matmul(call.size);
  if (is_summed_in_runs(call.size)) {
    const FloatProduct product = float_product(device);
    return for_each_tile(
        call.size, own_kernel_for(call.size) ? evened_out(tiling, call.size, thread_count()) : tiling,
        thread_count(),
        [&](const Window& tile, int64_t /*worker*/) { multiply_in_runs(call, tile, product); });
  }
  if (const VectorMatmul kernel = own_kernel_for(call.size);
      kernel && keeps_threads_busy(call.size, tiling)) {
    return for_each_tile(call.size, evened_out(tiling, call.size, thread_count()), thread_count(),
                         [&](const Window& tile, int64_t /*worker*/) { kernel(call, tile); });
  }
  if (call.size.batch > 1 || call.lhs.transposed || is_thin(call.size) ||
      tiling.row_tiles * tiling.column_tiles < 2 * thread_count())
    return multiply(call, device);
  for_each_tile(call.size, tiling, thread_count(), [&](const Window& tile, int64_t /*worker*/) {
    MatmulCall part = call;
    part.size.rows = tile.rows;
    part.size.columns = tile.columns;
    part.lhs = corner(call.lhs, call.result_type, {0, tile.row, 0});
    part.rhs = corner(call.rhs, call.result_type, {0, 0, tile.column});
    part.result = corner(call.result, call.result_type, tile);
    if (call.bias) part.bias += tile.column * size_of(call.result_type);
    multiply(part, device);
  });
}

void multiply_widened(const MatmulCall& call, Device device) {
  using namespace tiles;
  const FloatProduct product = float_product(device);
  const MatmulTiling tiling = tile_matmul(call.size);
  const int64_t room = std::ssize(call.workspace) / tiling.scratch_bytes;
  ensure(room > 0, "a matmul's workspace is too small");
  for_each_tile(call.size, tiling, room, [&](const Window& tile, int64_t worker) {
    auto* const scratch = reinterpret_cast<float*>(call.workspace.data() + worker * tiling.scratch_bytes);
    multiply_half_tile(call, tile, tiling, scratch, product);
  });
}

MatmulRecord::MatmulRecord(const MatmulCall& call) {
  constexpr const char* kNames[2][2] = {{"aten::mm", "aten::addmm"}, {"aten::bmm", "aten::baddbmm"}};
  check(abi().begin_record(kNames[call.size.batch > 1][call.bias || call.accumulate], nullptr, nullptr, 0,
                           &record_),
        "start a profiler's record");
}

int64_t thread_count() {
  uint32_t threads = 1;
  check(abi().get_threads(&threads), "count its threads");
  return threads;
}

void on_threads(int64_t most, const std::function<void(int64_t)>& work) {
  const Abi::Range run = [](int64_t begin, int64_t end, void* context) {
    for (; begin < end; ++begin) (*static_cast<const std::function<void(int64_t)>*>(context))(begin);
  };
  check(abi().parallel_for(0, std::min(most, thread_count()), 1, run,
                           const_cast<std::function<void(int64_t)>*>(&work)),
        "run a kernel on its threads");
}

}  // namespace cutline::torch
