#include <algorithm>
#include <array>
#include <tuple>

#include "runtime/cuda/control.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/kernels.h"

namespace cutline {
namespace {

struct CudaKernel {
  const KernelCode* code;
  CUfunction function;
};

class CudaLauncher final : public Launcher {
 public:
  CudaLauncher(const Gpu& gpu, std::span<const CudaKernel> kernels, Host& host, uint64_t seed)
      : scope_(gpu),
        kernels_(kernels),
        stream_(static_cast<CUstream>(host.stream())),
        control_(host.control()) {
    if (control_) return;
    control_ = host.allocate(sizeof(Control));
    set_seed(control_, seed, stream_);
    clear_fault(control_, stream_);
  }

  void launch(const action::Launch& launch, std::span<void* const> arguments) override {
    const auto& [code, function] = kernels_[launch.kernel];
    if (std::ranges::count(code->grid, 0) > 0) return;
    values_.clear();
    for (const void* argument : arguments) values_.push_back(device_pointer(argument));
    values_.push_back(device_pointer(control_.get()));
    values_.insert(values_.end(), launch.scalars.begin(), launch.scalars.end());
    parameters_.clear();
    for (uint64_t& value : values_) parameters_.push_back(&value);

    const CUresult status = driver().cuLaunchKernel(function, code->grid[0], code->grid[1], code->grid[2],
                                                    code->block[0], code->block[1], code->block[2],
                                                    code->shared_bytes, stream_, parameters_.data(), nullptr);
    if (status != CUDA_SUCCESS) check_cuda(status, "launch kernel " + code->name);
  }

  uint64_t read_fault() override { return cutline::read_fault(control_, stream_); }

 private:
  ContextScope scope_;
  std::span<const CudaKernel> kernels_;
  CUstream stream_;
  Memory control_;
  std::vector<uint64_t> values_;
  std::vector<void*> parameters_;
};

// A GPU's kernels, each loaded once and never unloaded: a kernel's launches may still be queued when its step
// goes, or be part of a graph that someone has captured.
class Modules {
 public:
  explicit Modules(int ordinal) : gpu_(ordinal) {}

  CUfunction function_of(const KernelCode& code) {
    const std::scoped_lock lock(mutex_);
    CUfunction& function = functions_[{code.name, code.shared_bytes, checksum_of(code.ptx)}];
    if (!function) function = load(code);
    return function;
  }

 private:
  CUfunction load(const KernelCode& code) const {
    const ContextScope scope(gpu_);
    std::array<char, 4096> log{};
    std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the API passes a size in place of a pointer.
    std::array<void*, 2> values{log.data(), reinterpret_cast<void*>(log.size() - 1)};
    CUmodule module = nullptr;
    const CUresult status =
        driver().cuModuleLoadDataEx(&module, code.ptx.c_str(), options.size(), options.data(), values.data());
    check_cuda(status, fmt::format("load kernel {}{}{}", code.name, log[0] ? ": " : "", log.data()));
    CUfunction function = nullptr;
    check_cuda(driver().cuModuleGetFunction(&function, module, code.name.c_str()),
               "find kernel " + code.name);
    if (code.shared_bytes > 0) {
      check_cuda(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                             static_cast<int>(code.shared_bytes)),
                 "reserve shared memory for kernel " + code.name);
    }
    return function;
  }

  Gpu gpu_;
  std::mutex mutex_;
  std::map<std::tuple<std::string, int64_t, std::string>, CUfunction> functions_;
};

class CudaKernels final : public Kernels {
 public:
  CudaKernels(const Program& program, int ordinal) : gpu_(ordinal) {
    if (!runs_arch(gpu_.capability(), program.arch)) {
      throw UserError(
          "the kernels were compiled for {}, which this GPU ({}, {}) cannot run; compile them for {}",
          program.arch, gpu_.name(), gpu_.arch(), gpu_.arch());
    }
    auto& modules = lasting<Modules>(ordinal);
    for (const KernelCode& code : program.kernels) kernels_.push_back({&code, modules.function_of(code)});
  }

  std::unique_ptr<Launcher> begin_pass(Host& host, uint64_t seed) const override {
    return std::make_unique<CudaLauncher>(gpu_, kernels_, host, seed);
  }

 private:
  Gpu gpu_;
  std::vector<CudaKernel> kernels_;
};

}  // namespace

std::unique_ptr<Kernels> load_cuda_kernels(const Program& program, int device_ordinal) {
  return std::make_unique<CudaKernels>(program, device_ordinal);
}

}  // namespace cutline
