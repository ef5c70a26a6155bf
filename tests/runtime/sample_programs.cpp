#include "tests/runtime/sample_programs.h"

#include "runtime/files.h"

namespace cutline::testing {
namespace {

constexpr const char* kMultiplyPtx = R"(.version 7.0
.target sm_80
.address_size 64
.visible .entry multiply(.param .u64 a, .param .u64 b, .param .u64 out, .param .u64 control)
{
  .reg .b32 %r<2>;
  .reg .f32 %f<4>;
  .reg .b64 %rd<8>;
  mov.u32 %r1, %ctaid.x;
  mul.wide.u32 %rd1, %r1, 4;
  ld.param.u64 %rd2, [a];
  ld.param.u64 %rd3, [b];
  ld.param.u64 %rd4, [out];
  add.s64 %rd5, %rd2, %rd1;
  add.s64 %rd6, %rd3, %rd1;
  add.s64 %rd7, %rd4, %rd1;
  ld.global.f32 %f1, [%rd5];
  ld.global.f32 %f2, [%rd6];
  mul.rn.f32 %f3, %f1, %f2;
  st.global.f32 [%rd7], %f3;
  ret;
}
)";

constexpr const char* kEchoPtx = R"(.version 7.0
.target sm_80
.address_size 64
.visible .entry echo(.param .u64 fault, .param .u64 out, .param .u64 control, .param .u64 scalar)
{
  .reg .b64 %rd<9>;
  ld.param.u64 %rd1, [fault];
  ld.param.u64 %rd2, [out];
  ld.param.u64 %rd3, [control];
  ld.param.u64 %rd4, [scalar];
  ld.global.u64 %rd5, [%rd3];
  add.s64 %rd6, %rd5, %rd4;
  st.global.u64 [%rd2], %rd6;
  ld.global.u64 %rd7, [%rd1];
  atom.global.max.u64 %rd8, [%rd3+8], %rd7;
  ret;
}
)";

Program program_with_kernel(Target target, const char* name, const char* ptx, int64_t tasks) {
  Program program{.name = name, .target = target, .arch = target == Target::Cpu ? "generic" : "sm_80"};
  if (target == Target::Cpu) {
    program.cpu_library = read_file(SAMPLE_KERNELS_0);
    program.kernels = {{.name = name, .tasks = tasks, .task_elements = 1}};
  } else {
    program.kernels = {{.name = name, .grid = {static_cast<uint32_t>(tasks), 1, 1}, .ptx = ptx}};
  }
  return program;
}

Action multiply_by_rows(const TensorRef& a, const TensorRef& b, const TensorRef& out) {
  action::Launch launch{.kernel = 0};
  for (const TensorRef& tensor : {a, b, out}) {
    launch.arguments.push_back({tensor.address.buffer, 0, {tensor.strides[0] * size_of(DType::F32)}});
  }
  return {action::Loop{a.type.shape[0], {{launch}}}};
}

}  // namespace

TensorRef add_tensor(Program& program, const TensorType& type, Strides strides, int64_t offset) {
  if (strides.empty()) strides = row_major_strides(type.shape);
  const int64_t width = size_of(type.dtype);
  program.buffer_bytes.push_back((offset + element_span(type.shape, strides)) * width);
  return {{static_cast<BufferId>(program.buffer_bytes.size() - 1), offset * width}, type, strides};
}

TensorRef add_input(Program& program, const std::string& name, const TensorType& type, Strides strides,
                    int64_t offset) {
  program.inputs.push_back({.name = name, .tensor = add_tensor(program, type, std::move(strides), offset)});
  return program.inputs.back().tensor;
}

Program cube_program(Target target, int64_t rows, int64_t columns) {
  Program program = program_with_kernel(target, "multiply", kMultiplyPtx, columns);
  const TensorType type{DType::F32, {rows, columns}};
  const TensorRef x = add_input(program, "x", type);
  const TensorRef dy = add_input(program, "dy", type);
  program.inputs[1].role = Role::Tangent;
  program.inputs[1].default_value = 1;
  const TensorRef xx = add_tensor(program, type);
  const TensorRef y = add_tensor(program, type);
  const TensorRef dx = add_tensor(program, type);
  program.forward = {{action::Allocate{xx.address.buffer}},
                     multiply_by_rows(x, x, xx),
                     {action::Allocate{y.address.buffer}},
                     multiply_by_rows(xx, x, y)};
  program.backward = {
      {action::Allocate{dx.address.buffer}}, multiply_by_rows(xx, dy, dx), {action::Free{xx.address.buffer}}};
  program.saved = {xx.address.buffer};
  program.outputs = {{"y", y}};
  program.gradients = {{"x", dx}};
  program.peak_bytes = 3 * type.bytes();
  return program;
}

Program echo_program(Target target) {
  Program program = program_with_kernel(target, "echo", kEchoPtx, 1);
  const TensorRef fault = add_input(program, "fault", {DType::I64, {}});
  const TensorRef first = add_tensor(program, fault.type);
  const TensorRef second = add_tensor(program, fault.type);
  program.forward = {{action::Allocate{first.address.buffer}},
                     {action::Launch{0, {fault.address, first.address}, {5}}}};
  program.backward = {{action::Allocate{second.address.buffer}},
                      {action::Launch{0, {fault.address, second.address}, {7}}}};
  program.saved = {fault.address.buffer};
  program.outputs = {{"echo", first}};
  program.gradients = {{"fault", second}};
  program.checks = {{"embedding", 100}, {"gather", 5}};
  program.peak_bytes = 16;
  return program;
}

Tensor tensor_of(const TensorType& type, const std::vector<double>& values) {
  Tensor tensor(type);
  for (size_t i = 0; i < values.size(); ++i) tensor.set_real(i, values[i]);
  return tensor;
}

std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values(tensor.type().elements());
  for (size_t i = 0; i < values.size(); ++i) values[i] = tensor.real(i);
  return values;
}

}  // namespace cutline::testing
