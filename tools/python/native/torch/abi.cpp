#include "tools/python/native/torch/abi.h"

#include "runtime/error.h"

namespace cutline::torch {
namespace {

SharedLibrary cuda_library() {
  return SharedLibrary::open({"libtorch_cuda.so"}, "this PyTorch was built without CUDA");
}

}  // namespace

AttentionFunctions::AttentionFunctions(const SharedLibrary& library)
    : flash(Abi::Symbol{library, "aoti_torch_cuda__scaled_dot_product_flash_attention"}),
      cudnn(Abi::Symbol{library, "aoti_torch_cuda__scaled_dot_product_cudnn_attention"}) {}

MatmulFunctions::MatmulFunctions(const SharedLibrary& library, const std::string& prefix)
    : mm(library.function<Product>((prefix + "mm_out").c_str())),
      bmm(library.function<Product>((prefix + "bmm_out").c_str())),
      addmm(library.function<Sum>((prefix + "addmm_out").c_str())),
      baddbmm(library.function<Sum>((prefix + "baddbmm_out").c_str())) {}

Abi::Abi() : library(SharedLibrary::open({"libtorch_cpu.so"}, "the back end needs PyTorch to be imported")) {
  const auto constant = [&](const std::string& name) {
    return library.function<int32_t()>(("aoti_torch_" + name).c_str())();
  };
  // In the order of DType.
  const std::string names[] = {"float64", "float32", "float16", "bfloat16", "int64",         "int32",
                               "int16",   "int8",    "uint8",   "bool",     "float8_e4m3fn", "float8_e5m2"};
  for (size_t i = 0; i < dtype_codes.size(); ++i) dtype_codes[i] = constant("dtype_" + names[i]);
  unsigned_64 = constant("dtype_uint64");
  cpu = constant("device_type_cpu");
  cuda = constant("device_type_cuda");
  strided_layout = constant("layout_strided");
}

const Abi& abi() {
  // Never destroyed: tensors may die after static objects have.
  static const Abi* const functions = new Abi;
  return *functions;
}

const MatmulFunctions& matmul_functions(Device device) {
  if (device.type == abi().cpu) {
    static const MatmulFunctions on_cpu(abi().library, "aoti_torch_cpu_");
    return on_cpu;
  }
  static const MatmulFunctions on_gpu(cuda_library(), "aoti_torch_cuda_");
  return on_gpu;
}

const AttentionFunctions& gpu_attention_functions() {
  static const AttentionFunctions functions(cuda_library());
  return functions;
}

void check(Status status, const char* action) {
  if (status == 0) return;
  const std::string cause =
      abi().last_error ? abi().last_error() : "it has written the cause to standard error";
  // The ABI does not give the exception's class.
  if (cause.find("out of memory") != std::string::npos ||
      cause.find("can't allocate memory") != std::string::npos)
    throw OutOfMemory(cause);
  throw SystemError("PyTorch could not {}: {}", action, cause);
}

}  // namespace cutline::torch
