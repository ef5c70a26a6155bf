// Operands are small integers, so every sum is exact in f32 and results can be compared for equality.
#include <cstring>
#include <random>

#include "runtime/cpu/vector_matmul.h"
#include "runtime/cuda/cuda_host.h"
#include "runtime/executor.h"
#include "runtime/half_arrays.h"
#include "runtime/standalone/cpu_host.h"
#include "runtime/standalone/run_step.h"
#include "runtime/verify_program.h"
#include "tests/runtime/sample_programs.h"
#include "tests/support/catch.h"

namespace cutline::testing {
namespace {

struct Case {
  MatmulSize size;
  DType result;
  bool transpose_lhs = false, transpose_rhs = false, bias = false, accumulate = false;
  // Elements between rows, and before the first.
  int64_t padding = 0;
};

TensorRef add_matrices(Program& program, const char* name, const TensorType& type, bool transposed,
                       int64_t padding) {
  const Shape& shape = type.shape;
  const int64_t pitch = shape[transposed ? 1 : 2] + padding;
  const Strides strides =
      transposed ? Strides{shape[2] * pitch, 1, pitch} : Strides{shape[1] * pitch, pitch, 1};
  return add_input(program, name, type, strides, padding);
}

// The result is an updated input, so that it has contents to accumulate onto or to ignore.
Program program_of(Target target, const Case& test) {
  const auto [rows, columns, depth, operands, batch] = test.size;
  Program program{.target = target, .arch = "sm_80"};
  action::Matmul matmul{
      .lhs = add_matrices(program, "a", {operands, {batch, rows, depth}}, test.transpose_lhs, test.padding),
      .rhs =
          add_matrices(program, "b", {operands, {batch, depth, columns}}, test.transpose_rhs, test.padding),
      .result = add_matrices(program, "c", {test.result, {batch, rows, columns}}, false, test.padding),
      .accumulate = test.accumulate};
  program.inputs.back().updated = true;
  if (test.bias) matmul.bias = add_input(program, "bias", {test.result, {columns}}, {}, test.padding).address;
  if (const int64_t bytes = matmul_workspace_bytes(target, test.size)) {
    matmul.workspace = add_tensor(program, {DType::U8, {bytes}}).address;
    program.forward.push_back({action::Allocate{matmul.workspace->buffer}});
  }
  program.forward.push_back({matmul});
  return program;
}

Tensor small_integers(const TensorType& type, std::mt19937& random) {
  std::vector<double> values(type.elements());
  for (double& value : values) value = static_cast<int>(random() % 9) - 3;
  return tensor_of(type, values);
}

// Checks up to about 500 elements, and always the last.
void check_case(Target target, const Case& test) {
  const auto [rows, columns, depth, operands, batch] = test.size;
  CAPTURE(target, batch, rows, columns, depth, name_of(operands), name_of(test.result), test.transpose_lhs,
          test.transpose_rhs, test.bias, test.accumulate, test.padding);
  const Program program = program_of(target, test);
  std::mt19937 random(1);
  NamedTensors inputs;
  for (const Input& input : program.inputs) inputs[input.name] = small_integers(input.tensor.type, random);
  const Tensor got = run_step(program, inputs).tensors.at("c");

  const Tensor& a = inputs["a"];
  const Tensor& b = inputs["b"];
  Tensor rounded({test.result, {}});
  int wrong = 0;
  const int64_t count = batch * rows * columns;
  for (int64_t i = count - 1; i >= 0; i -= 1 + random() % (1 + count / 250)) {
    double sum =
        (test.accumulate ? inputs["c"].real(i) : 0) + (test.bias ? inputs["bias"].real(i % columns) : 0);
    for (int64_t k = 0; k < depth; ++k) {
      sum += a.real(i / columns * depth + k) *
             b.real((i / (rows * columns) * depth + k) * columns + i % columns);
    }
    rounded.set_real(0, sum);
    wrong += got.real(i) != rounded.real(0);
  }
  CHECK(wrong == 0);
}

auto type_pairs() {
  return Catch::Generators::values<std::pair<DType, DType>>({{DType::F64, DType::F64},
                                                             {DType::F32, DType::F32},
                                                             {DType::BF16, DType::BF16},
                                                             {DType::BF16, DType::F32},
                                                             {DType::F16, DType::F16},
                                                             {DType::F16, DType::F32}});
}

}  // namespace

TEST_CASE("matmuls in every type and layout") {
  const Target target = GENERATE(Target::Cpu, Target::Cuda);
  const auto [operands, result] = GENERATE(type_pairs());
  for (const auto [rows, columns, depth] : {std::array{3, 5, 7}, {1, 4, 1}, {6, 1, 8}}) {
    for (int flags = 0; flags < 32; ++flags) {
      const auto flag = [&](int bit) { return (flags >> bit & 1) != 0; };
      check_case(target, {{rows, columns, depth, operands, flag(2) ? 1 : 3},
                          result,
                          flag(0),
                          flag(1),
                          flag(2),
                          flag(3),
                          flag(4)});
    }
  }
}

TEST_CASE("matmuls of several tiles keep f32 sums over the whole depth") {
  const auto [operands, result] = GENERATE(type_pairs());
  check_case(Target::Cpu, {{530, 70, 600, operands}, result, false, true, true, true, 3});
  check_case(Target::Cpu, {{70, 530, 300, operands, 2}, result, true, false});
}

TEST_CASE("the vector matmuls at every edge of their blocks") {
  struct VectorHost : CpuHost {
    explicit VectorHost(tiles::VectorMatmul kernel) : kernel(kernel) {}
    void matmul(const MatmulCall& call) override {
      const MatmulTiling tiling = evened_out(tile_matmul(call.size), call.size, 3);
      for (int64_t index = 0; index < call.size.batch * tiling.row_tiles * tiling.column_tiles; ++index)
        kernel(call, tiles::tile_at(call.size, tiling, index));
    }
    tiles::VectorMatmul kernel;
  };
  const auto [name, kernel] =
      GENERATE(std::pair{"AVX2", tiles::avx2_matmul()}, std::pair{"AVX-512", tiles::avx512_matmul()},
               std::pair{"wide AVX-512", tiles::wide_avx512_matmul()});
  if (!kernel) {
    WARN("this processor has no " << name);
    return;
  }
  for (const auto [rows, columns, depth] : {std::array{1, 1, 1},
                                            {5, 8, 7},
                                            {6, 9, 8},
                                            {7, 16, 15},
                                            {8, 17, 16},
                                            {9, 40, 1},
                                            {13, 49, 33},
                                            {10, 290, 270},
                                            {10, 550, 270},
                                            {55, 140, 20},
                                            {530, 70, 20}}) {
    for (int flags = 0; flags < 32; ++flags) {
      CAPTURE(name, rows, columns, depth, flags);
      const auto flag = [&](int bit) { return (flags >> bit & 1) != 0; };
      const Program program = program_of(Target::Cpu, {{rows, columns, depth, DType::F32, flag(2) ? 1 : 2},
                                                       DType::F32,
                                                       flag(0),
                                                       flag(1),
                                                       flag(2),
                                                       flag(3),
                                                       flag(4)});
      // The gaps between rows are compared too.
      const auto result_on = [&](Host&& host) {
        std::vector<Memory> buffers;
        std::vector<Tensor> contents;
        for (const int64_t bytes : program.buffer_bytes) {
          const Tensor& tensor = contents.emplace_back(TensorType{DType::F32, {bytes / 4}});
          auto* const floats = reinterpret_cast<float*>(tensor.data());
          std::minstd_rand random(bytes);
          std::generate_n(floats, bytes / 4, [&] { return static_cast<float>(random() % 9) - 3; });
          buffers.emplace_back(Memory(), tensor.data());
        }
        Executor(program).forward(host, buffers, 0);
        return values_of(contents[2]);
      };
      CHECK((result_on(VectorHost(kernel)) == result_on(CpuHost())));
    }
  }
}

TEST_CASE("a few tiles are evened out over the threads") {
  const auto tiles_on = [](const MatmulSize& size, int64_t threads) {
    const MatmulTiling tiling = evened_out(tile_matmul(size), size, threads);
    return size.batch * tiling.row_tiles * tiling.column_tiles;
  };
  CHECK(tiles_on({256, 768, 2048, DType::F32}, 1) == 3);
  CHECK(tiles_on({256, 768, 2048, DType::F32}, 2) == 4);
  CHECK(tiles_on({256, 768, 2048, DType::F32}, 3) == 3);
  CHECK(tiles_on({128, 128, 128, DType::F32, 3}, 2) == 6);
  CHECK(tiles_on({128, 128, 128, DType::F32, 101}, 2) == 101);
}

TEST_CASE("large batches of small matrices") {
  check_case(Target::Cpu, {{8, 8, 8, DType::BF16, 700}, DType::BF16});
  check_case(Target::Cuda, {{1, 2, 1, DType::F32, 66000}, DType::F32});
}

TEST_CASE("one matrix can serve a whole batch") {
  Program program = program_of(GENERATE(Target::Cpu, Target::Cuda), {{1, 1, 2, DType::F32, 2}, DType::F32});
  std::get<action::Matmul>(program.forward.back().what).rhs.strides[0] = 0;
  const StepResult result = run_step(program, {{"a", tensor_of({DType::F32, {2, 1, 2}}, {1, 2, 3, 4})},
                                               {"b", tensor_of({DType::F32, {2, 2, 1}}, {10, 100, -1, -1})},
                                               {"c", Tensor({DType::F32, {2, 1, 1}})}});
  CHECK(values_of(result.tensors.at("c")) == std::vector<double>{210, 430});
}

TEST_CASE("a GPU matmul with a workspace") {
  check_case(Target::Cuda, {{256, 256, 256, DType::BF16}, DType::BF16});
}

TEST_CASE("a loop moves a matmul off its buffers' alignment") {
  Program program{.target = GENERATE(Target::Cpu, Target::Cuda), .arch = "sm_80"};
  const TensorType all_rows{DType::BF16, {1, 3, 3}};
  const auto each_row = [](TensorRef tensor) {
    tensor.type.shape[1] = 1;
    tensor.address.loop_strides = {6};
    return tensor;
  };
  const TensorRef a = add_input(program, "a", all_rows);
  const TensorRef c = add_tensor(program, all_rows);
  const int64_t bytes = matmul_workspace_bytes(program.target, {1, 3, 3, DType::BF16});
  const Address workspace = add_tensor(program, {DType::U8, {bytes}}).address;
  const action::Matmul matmul{.lhs = each_row(a), .rhs = a, .result = each_row(c), .workspace = workspace};
  program.forward = {{action::Allocate{c.address.buffer}},
                     {action::Allocate{workspace.buffer}},
                     {action::Loop{3, {{matmul}}}}};
  program.outputs = {{"c", c}};
  const StepResult result = run_step(program, {{"a", tensor_of(all_rows, {1, 2, 3, 4, 5, 6, 7, 8, 9})}});
  CHECK(values_of(result.tensors.at("c")) == std::vector<double>{30, 36, 42, 66, 81, 96, 102, 126, 150});
}

TEST_CASE("the GPU's fallback for a bias gives the same result") {
  const auto [operands, result_type] = GENERATE(type_pairs());
  const bool accumulate = GENERATE(false, true);
  CudaHost host;
  const auto upload = [&](DType dtype, const std::vector<double>& values) {
    const Tensor tensor = tensor_of({dtype, {std::ssize(values)}}, values);
    return host.upload({tensor.data(), static_cast<size_t>(tensor.type().bytes())});
  };
  const Memory a = upload(operands, {1, 2, 3, 4, 5, 6});
  const Memory b = upload(operands, {1, 2, 3, 4});
  const Memory bias = upload(result_type, {10, 20});
  const Memory c = upload(result_type, {1, 1, 1, 1, 1, 1});
  host.matmul_with_separate_bias({.size = {3, 2, 2, operands},
                                  .result_type = result_type,
                                  .lhs = {{.pitch = 2}, a.get()},
                                  .rhs = {{.pitch = 2}, b.get()},
                                  .result = {{.pitch = 2}, c.get()},
                                  .bias = bias.get(),
                                  .accumulate = accumulate});
  const Tensor got({result_type, {6}});
  host.download(c.get(), {got.data(), static_cast<size_t>(got.type().bytes())});
  std::vector<double> expected{17, 30, 25, 42, 33, 54};
  for (double& value : expected) value += accumulate;
  CHECK(values_of(got) == expected);
}

TEST_CASE("a CPU matmul has the same bits on any number of threads") {
  const MatmulSize size{
      .rows = 300, .columns = 290, .depth = 700, .operands = GENERATE(DType::F32, DType::BF16)};
  Tensor operand({size.operands, {size.rows * size.depth}});
  std::mt19937 random(2);
  for (int64_t i = 0; i < size.rows * size.depth; ++i) operand.set_real(i, random() * 0x1p-31 - 1);
  const Tensor workspace({DType::U8, {matmul_workspace_bytes(Target::Cpu, size)}});
  const auto product_on = [&](int threads) {
    const Tensor result({DType::F32, {size.rows, size.columns}});
    CpuHost(threads).matmul({.size = size,
                             .lhs = {{.pitch = size.depth}, operand.data()},
                             .rhs = {{.pitch = size.columns}, operand.data()},
                             .result = {{.pitch = size.columns}, result.data()},
                             .workspace = {workspace.data(), static_cast<size_t>(workspace.type().bytes())}});
    return values_of(result);
  };
  CHECK((product_on(1) == product_on(3)));
}

TEST_CASE("workspaces are bounded") {
  for (const Target target : {Target::Cpu, Target::Cuda}) {
    CHECK(matmul_workspace_bytes(target, {32768, 50257, 768, DType::BF16, 64}) <= 32 << 20);
    CHECK(matmul_workspace_bytes(target, {4, 4, 4, DType::BF16}) <= 256);
    CHECK(matmul_workspace_bytes(target, {0, 4, 4, DType::BF16}) == 0);
  }
  CHECK(matmul_workspace_bytes(Target::Cpu, {4096, 4096, 4096, DType::F32}) == 0);
}

TEST_CASE("array conversions agree with the scalar ones on every 16-bit value") {
  const DType half = GENERATE(DType::F16, DType::BF16);
  std::vector<uint16_t> bits(1 << 16);
  for (size_t i = 0; i < bits.size(); ++i) bits[i] = i;
  std::vector<float> wide(bits.size());
  widen(half, bits.data(), wide.data(), std::ssize(bits));
  int wrong = 0;
  for (size_t i = 0; i < bits.size(); ++i) {
    const float expected = half == DType::F16 ? from_f16(i) : from_bf16(i);
    wrong += std::isnan(expected) ? !std::isnan(wide[i]) : wide[i] != expected;
    wide[i] *= 1.003F;
  }
  narrow(half, wide.data(), bits.data(), std::ssize(bits));
  for (size_t i = 0; i < bits.size(); ++i)
    wrong += bits[i] != (half == DType::F16 ? to_f16(wide[i]) : to_bf16(wide[i]));
  CHECK(wrong == 0);
}

}  // namespace cutline::testing
