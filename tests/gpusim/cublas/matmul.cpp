#include "cublas/matmul.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "floats.h"

namespace gpusim {
namespace {

template <typename T>
T read(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

double read_element(const std::byte* bytes, uint32_t type) {
  if (type == CUDA_R_32F) return read<float>(bytes);
  if (type == CUDA_R_64F) return read<double>(bytes);
  return type == CUDA_R_16F ? Half::widen(read<uint16_t>(bytes)) : BrainFloat::widen(read<uint16_t>(bytes));
}

void write_element(std::byte* bytes, uint32_t type, double value) {
  const auto write = [&](auto element) { std::memcpy(bytes, &element, sizeof(element)); };
  if (type == CUDA_R_32F) return write(static_cast<float>(value));
  if (type == CUDA_R_64F) return write(value);
  write(type == CUDA_R_16F ? Half::narrow(value) : BrainFloat::narrow(value));
}

// A batch of matrices in device memory.
struct Operand {
  GlobalMemory& memory;
  const char* name;
  const Layout& layout;
  uint64_t base;
  bool transposed = false;

  uint64_t line_bytes() const { return layout.line_length() * layout.element_bytes(); }

  uint64_t address_of(int batch, uint64_t line) const {
    return base + (batch * static_cast<uint64_t>(layout.batch_stride) + line * layout.pitch) *
                      layout.element_bytes();
  }

  void touch(Use use) const {
    for (int batch = 0; batch < layout.batches; ++batch) {
      for (uint64_t line = 0; line < layout.lines(); ++line)
        memory.touch({use, address_of(batch, line), line_bytes()});
    }
  }

  template <typename Action>
  void for_each_line(int batch, Action action) const {
    for (uint64_t line = 0; line < layout.lines(); ++line) {
      const uint64_t address = address_of(batch, line);
      action(memory.find(address, line_bytes(), name), address, line);
    }
  }

  template <typename Action>
  void for_each_line(Action action) const {
    for (int batch = 0; batch < layout.batches; ++batch) for_each_line(batch, action);
  }

  // Calls `action(bytes, index)`, where the index counts op(matrix) by columns.
  template <typename Action>
  void for_each_element(int batch, Action action) const {
    const bool by_columns = (layout.order == CUBLASLT_ORDER_COL) != transposed;
    const uint64_t length = layout.line_length();
    for_each_line(batch, [&](Region& region, uint64_t address, uint64_t line) {
      for (uint64_t i = 0; i < length; ++i) {
        action(region.at(address + i * layout.element_bytes()),
               by_columns ? line * length + i : i * layout.lines() + line);
      }
    });
  }

  template <typename T>
  std::vector<T> load(int batch) const {
    std::vector<T> values(layout.rows * layout.columns);
    for_each_element(batch, [&](const std::byte* bytes, uint64_t index) {
      values[index] = read_element(bytes, layout.type);
    });
    return values;
  }

  void require_written(const char* problem) const {
    for_each_line([&](const Region& region, uint64_t address, uint64_t) {
      if (const auto place = region.find(address, line_bytes(), false)) {
        fail(CUDA_ERROR_LAUNCH_FAILED, "{} {} at {}", name, problem, region.describe(*place));
      }
    });
  }
};

// Rounds to the ten fraction bits of TensorFloat-32.
float to_tf32(float value) {
  return std::isfinite(value) ? std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & ~0x1fffU)
                              : value;
}

// All by columns. Sums go in short runs, as a tiled kernel's do, so their error grows slowly with the depth.
template <typename T>
std::vector<T> multiply(const std::vector<T>& a, const std::vector<T>& b, size_t rows, size_t columns,
                        bool half_sums) {
  constexpr size_t kRun = 32;
  const size_t depth = a.size() / rows;
  std::vector<T> product(rows * columns), run(rows);
  for (size_t start = 0; start < depth; start += kRun) {
    for (size_t column = 0; column < columns; ++column) {
      std::ranges::fill(run, 0);
      for (size_t k = start; k < std::min(start + kRun, depth); ++k) {
        const T factor = b[column * depth + k];
        for (size_t row = 0; row < rows; ++row) run[row] += a[k * rows + row] * factor;
      }
      T* sums = &product[column * rows];
      for (size_t row = 0; row < rows; ++row) sums[row] += run[row];
      for (size_t row = 0; half_sums && row < rows; ++row) sums[row] = Half::widen(Half::narrow(sums[row]));
    }
  }
  return product;
}

class Execution {
 public:
  Execution(const Matmul& matmul, GlobalMemory& memory)
      : matmul_(matmul),
        operation_(matmul.problem.operation),
        memory_(memory),
        bias_layout_{matmul.problem.d.type, matmul.problem.d.rows, 1, 0},
        a_{memory, "operand A", matmul.problem.a, matmul.a, operation_.transpose_a != CUBLAS_OP_N},
        b_{memory, "operand B", matmul.problem.b, matmul.b, operation_.transpose_b != CUBLAS_OP_N},
        c_{memory, "operand C", matmul.problem.c, matmul.c},
        d_{memory, "result D", matmul.problem.d, matmul.d},
        bias_{memory, "bias", bias_layout_, operation_.bias} {}

  void touch_memory() const {
    a_.touch(Use::Read);
    b_.touch(Use::Read);
    if (matmul_.beta != 0) c_.touch(Use::Read);
    if (operation_.has_bias()) bias_.touch(Use::Read);
    d_.touch(Use::Write);
    memory_.touch({Use::Write, matmul_.workspace, matmul_.workspace_bytes});
  }

  // Whatever is written is first marked unwritten. An operand that has then lost bytes overlaps it.
  void check_memory() const {
    require_operands("reads unwritten memory", true);
    d_.for_each_line(
        [&](Region& region, uint64_t address, uint64_t) { region.mark(address, d_.line_bytes(), false); });
    require_operands("overlaps D", matmul_.c != matmul_.d);
    d_.for_each_line([&](Region& region, uint64_t address, uint64_t) {
      if (region.find(address, d_.line_bytes(), true))
        fail(CUDA_ERROR_LAUNCH_FAILED, "the matrices of D overlap each other");
      region.mark(address, d_.line_bytes(), true);
    });
    if (matmul_.workspace_bytes == 0) return;
    memory_.find(matmul_.workspace, matmul_.workspace_bytes, "workspace")
        .mark(matmul_.workspace, matmul_.workspace_bytes, false);
    require_operands("overlaps the workspace", true);
    d_.require_written("overlaps the workspace");
  }

  template <typename T>
  void compute(int batch) const {
    std::vector<T> a = a_.load<T>(batch), b = b_.load<T>(batch);
    if (operation_.compute_type == CUBLAS_COMPUTE_32F_FAST_TF32) {
      std::ranges::transform(a, a.begin(), to_tf32);
      std::ranges::transform(b, b.begin(), to_tf32);
    }
    const size_t rows = d_.layout.rows;
    const std::vector<T> product =
        multiply(a, b, rows, d_.layout.columns, operation_.scale_type == CUDA_R_16F);
    const std::vector<T> c = matmul_.beta != 0 ? c_.load<T>(batch) : std::vector<T>();
    const std::vector<T> bias = operation_.has_bias() ? bias_.load<T>(0) : std::vector<T>();
    d_.for_each_element(batch, [&](std::byte* bytes, uint64_t index) {
      T value = static_cast<T>(matmul_.alpha) * product[index];
      if (!c.empty()) value += static_cast<T>(matmul_.beta) * c[index];
      if (!bias.empty()) value += bias[index % rows];
      write_element(bytes, d_.layout.type, value);
    });
  }

 private:
  void require_operands(const char* problem, bool c_too) const {
    a_.require_written(problem);
    b_.require_written(problem);
    if (c_too && matmul_.beta != 0) c_.require_written(problem);
    if (operation_.has_bias()) bias_.require_written(problem);
  }

  const Matmul& matmul_;
  const Operation& operation_;
  GlobalMemory& memory_;
  Layout bias_layout_;
  Operand a_, b_, c_, d_, bias_;
};

}  // namespace

void run(const Matmul& matmul, GlobalMemory& memory) {
  const Execution execution(matmul, memory);
  execution.touch_memory();
  execution.check_memory();
  for (int batch = 0; batch < matmul.problem.d.batches; ++batch) {
    matmul.problem.d.type == CUDA_R_64F ? execution.compute<double>(batch) : execution.compute<float>(batch);
  }
}

}  // namespace gpusim
