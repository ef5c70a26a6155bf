#include "gpu.h"

#include <cstdlib>
#include <fstream>
#include <iterator>

#include <unistd.h>

namespace gpusim::testing {

std::string kernel_ptx(const std::string& body, const std::string& directives, const std::string& arch) {
  // The body starts on line 10.
  return ".version 8.8\n.target " + arch +
         "\n.address_size 64\n.visible .entry test(.param .u64 a, .param .u64 b) " + directives + R"( {
    .reg .b64 %a, %b, %at, %bt, %rd<9>; .reg .b32 %t, %c, %st, %r<9>; .reg .b16 %h<9>; .reg .pred %p<9>;
    .shared .align 16 .b8 tile[256];
    ld.param.u64 %a, [a]; ld.param.u64 %b, [b]; mov.u32 %t, %tid.x; mov.u32 %c, %ctaid.x;
    mad.wide.u32 %at, %t, 4, %a; mad.wide.u32 %bt, %t, 4, %b;
    mov.u32 %st, tile; mad.lo.u32 %st, %t, 4, %st;
)" + body +
         "\nret;\n}\n";
}

void require_assembles(const std::string& ptx, const std::string& arch) {
  const std::string assembler = GPUSIM_PTXAS;
  if (!std::filesystem::exists(assembler)) return;
  const TemporaryFile source(".ptx"), binary(".cubin");
  std::ofstream(source.path()) << ptx;
  const std::string command =
      "'" + assembler + "' -O0 -arch=" + arch + " '" + source.path() + "' -o '" + binary.path() + "'";
  // NOLINTNEXTLINE(bugprone-command-processor): the paths are the test's own.
  const int status = std::system(command.c_str());
  REQUIRE(status == 0);
}

std::string read_file(const std::filesystem::path& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

TemporaryFile::TemporaryFile(const std::string& suffix)
    : path_(std::filesystem::temp_directory_path() / ("gpusim-XXXXXX" + suffix)) {
  const int descriptor = mkstemps(path_.data(), static_cast<int>(suffix.size()));
  REQUIRE(descriptor >= 0);
  close(descriptor);
}

TemporaryFile::~TemporaryFile() { unlink(path_.c_str()); }

ScopedVariable::ScopedVariable(const char* name, const std::string& value) : name_(name) {
  if (const char* old = std::getenv(name)) saved_ = old;
  setenv(name, value.c_str(), 1);
}

ScopedVariable::~ScopedVariable() { saved_ ? setenv(name_, saved_->c_str(), 1) : unsetenv(name_); }

Gpu::Gpu(const std::string& arch) : arch_("CUTLINE_GPUSIM_ARCH", arch) {
  CUcontext context = nullptr;
  REQUIRE(cuInit(0) == CUDA_SUCCESS);
  REQUIRE(cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS);
  REQUIRE(cuCtxSetCurrent(context) == CUDA_SUCCESS);
}

Gpu::~Gpu() {
  cuCtxSetCurrent(nullptr);
  cuDevicePrimaryCtxRelease(0);
}

CUdeviceptr Gpu::allocate(size_t bytes) {
  CUdeviceptr address = 0;
  REQUIRE(cuMemAlloc(&address, bytes) == CUDA_SUCCESS);
  return address;
}

CUmodule Gpu::load(const std::string& ptx) {
  CUmodule module = nullptr;
  REQUIRE(cuModuleLoadData(&module, ptx.c_str()) == CUDA_SUCCESS);
  return module;
}

CUresult Gpu::queue(CUmodule module, const std::string& name, std::vector<uint64_t> arguments, Shape shape,
                    CUstream stream) {
  CUfunction function = nullptr;
  const CUresult found = cuModuleGetFunction(&function, module, name.c_str());
  if (found != CUDA_SUCCESS) return found;
  std::vector<void*> pointers;
  pointers.reserve(arguments.size());
  for (uint64_t& argument : arguments) pointers.push_back(&argument);
  return cuLaunchKernel(function, shape.blocks, 1, 1, shape.threads, 1, 1, shape.shared_bytes, stream,
                        pointers.data(), nullptr);
}

CUresult Gpu::launch(CUmodule module, const std::string& name, std::vector<uint64_t> arguments, Shape shape) {
  const CUresult status = queue(module, name, std::move(arguments), shape, nullptr);
  return status == CUDA_SUCCESS ? cuStreamSynchronize(nullptr) : status;
}

CUresult Gpu::run(const std::string& body, CUdeviceptr a, CUdeviceptr b, Shape shape) {
  const std::string ptx = kernel_ptx(body);
  require_assembles(ptx);
  return launch(load(ptx), "test", {a, b}, shape);
}

}  // namespace gpusim::testing
