// The driver's entry points for loading and launching kernels.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <iterator>

#include "driver/driver.h"
#include "driver/report.h"
#include "driver/samples.h"
#include "engine/launch.h"

using namespace gpusim;

namespace {

struct Log {
  char* text = nullptr;
  // The option that gives the buffer's size, and receives the text's length.
  void** size = nullptr;

  void write(const char* message) const {
    if (!text || !size || !*size) return;
    std::snprintf(text, static_cast<unsigned>(reinterpret_cast<uintptr_t>(*size)), "%s", message);
    *size = std::bit_cast<void*>(std::strlen(text));
  }
};

// Returns the log for errors.
Log read_options(unsigned count, const CUjit_option* options, void** values) {
  Log info, errors;
  for (unsigned i = 0; i < count; ++i) {
    void*& value = (&out(values))[i];
    switch ((&out(options))[i]) {
      case CU_JIT_INFO_LOG_BUFFER:
        info.text = static_cast<char*>(value);
        break;
      case CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES:
        info.size = &value;
        break;
      case CU_JIT_ERROR_LOG_BUFFER:
        errors.text = static_cast<char*>(value);
        break;
      case CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES:
        errors.size = &value;
        break;
      case CU_JIT_LOG_VERBOSE:
      case CU_JIT_OPTIMIZATION_LEVEL:
      case CU_JIT_MAX_REGISTERS:
      case CU_JIT_GENERATE_LINE_INFO:
      case CU_JIT_TARGET_FROM_CUCONTEXT:
        break;
      default:
        fail(CUDA_ERROR_INVALID_VALUE, "unknown option {}", static_cast<int>(options[i]));
    }
  }
  info.write("");
  return errors;
}

void load_module(Driver& state, CUmodule* module, const void* image, const Log& errors) {
  const std::string_view text = &out(static_cast<const char*>(image));
  ++state.counts["modules_loaded"];
  if (text.starts_with("\177ELF")) {
    if (!is_dry()) fail(CUDA_ERROR_INVALID_IMAGE, "the simulator runs PTX, not a cubin");
    state.unread_code.insert(out(module) = std::bit_cast<CUmodule>(next_handle()));
    return;
  }
  try {
    state.modules.create(module, text, state.memory);
    for (const Kernel& kernel : state.modules[*module].kernels()) keep_ptx(kernel, text);
  } catch (const Fault& fault) {
    errors.write(fault.what());
    throw;
  }
  errors.write("");
}

Kernel& kernel_of(const Driver& state, CUfunction function) {
  auto* kernel = reinterpret_cast<Kernel*>(function);
  if (!state.functions.contains(kernel))
    fail(CUDA_ERROR_INVALID_HANDLE, "the function is not in a loaded module");
  return *kernel;
}

std::vector<std::byte> pack_parameters(const Kernel& kernel, void** values) {
  std::vector<std::byte> packed(kernel.parameter_bytes);
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    if (!values || !values[i])
      fail(CUDA_ERROR_INVALID_VALUE, "kernel {}: parameter {} is missing", kernel.name, i);
    std::memcpy(&packed[kernel.parameters[i].offset], values[i], kernel.parameters[i].bytes);
  }
  return packed;
}

// The host may poll what such a kernel writes, which the simulator cannot see it do.
bool is_given_pinned_memory(const Driver& state, const Kernel& kernel, const Launch& launch) {
  return std::ranges::any_of(kernel.parameters, [&](const auto& parameter) {
    uint64_t address = 0;
    if (parameter.bytes != sizeof address) return false;
    std::memcpy(&address, &launch.parameters[parameter.offset], sizeof address);
    return state.memory.pinned_at(address) != nullptr;
  });
}

}  // namespace

CUresult cuModuleLoad(CUmodule* module, const char* path) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    std::ifstream file(&out(path), std::ios::binary);
    if (!file) fail(CUDA_ERROR_FILE_NOT_FOUND, "cannot open '{}'", path);
    load_module(state, module, std::string(std::istreambuf_iterator<char>(file), {}).c_str(), {});
  });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return enter(__func__, Needs::Context, [&](Driver& state) { load_module(state, module, image, {}); });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count, CUjit_option* options,
                            void** values) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    load_module(state, module, image, read_options(count, options, values));
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    if (state.unread_code.erase(module)) return;
    state.scheduler.run_all();
    for (const Kernel& kernel : state.modules[module].kernels()) state.functions.erase(&kernel);
    state.modules.destroy(module);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    if (state.unread_code.contains(module)) {
      state.unread_code.insert(out(function) = std::bit_cast<CUfunction>(next_handle()));
      return;
    }
    std::vector<Kernel>& kernels = state.modules[module].kernels();
    const auto kernel = std::ranges::find(kernels, std::string(&out(name)), &Kernel::name);
    if (kernel == kernels.end()) fail(CUDA_ERROR_NOT_FOUND, "the module has no kernel '{}'", name);
    out(function) = reinterpret_cast<CUfunction>(&*kernel);
    state.functions.insert(&*kernel);
  });
}

// Only what Triton asks of a binary. The answers are those of a small kernel.
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    if (!state.unread_code.contains(function))
      fail(CUDA_ERROR_NOT_SUPPORTED, "only a dry card's binaries have attributes");
    out(value) = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? kMaxBlockThreads
                 : attribute == CU_FUNC_ATTRIBUTE_NUM_REGS            ? 32
                                                                      : 0;
  });
}

// A preference, which changes no result.
CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache /*preference*/) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    if (!state.unread_code.contains(function)) kernel_of(state, function);
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* launch, CUfunction function, void** parameters,
                          void** extra) {
  const CUresult status = enter(__func__, Needs::Context, [&](Driver& state) {
    if (out(launch).numAttrs > 0 && !state.unread_code.contains(function))
      fail(CUDA_ERROR_NOT_SUPPORTED, "a launch's attributes are not simulated");
  });
  if (status != CUDA_SUCCESS) return status;
  return cuLaunchKernel(function, launch->gridDimX, launch->gridDimY, launch->gridDimZ, launch->blockDimX,
                        launch->blockDimY, launch->blockDimZ, launch->sharedMemBytes, launch->hStream,
                        parameters, extra);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    if (state.unread_code.contains(function)) return;
    Kernel& kernel = kernel_of(state, function);
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
      fail(CUDA_ERROR_INVALID_VALUE, "unknown attribute {}", static_cast<int>(attribute));
    }
    if (value < 0 || kernel.static_shared_bytes + value > device().shared_bytes) {
      fail(CUDA_ERROR_INVALID_VALUE, "kernel {}: a block has at most {} bytes of shared memory", kernel.name,
           device().shared_bytes);
    }
    kernel.dynamic_shared_limit = value;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    ++state.counts["launches"];
    if (state.unread_code.contains(function)) return state.submit(stream, {});
    if (extra) fail(CUDA_ERROR_NOT_SUPPORTED, "the 'extra' argument is not simulated");
    const Kernel& kernel = kernel_of(state, function);
    const Launch launch{{grid_x, grid_y, grid_z},
                        {block_x, block_y, block_z},
                        shared_bytes,
                        pack_parameters(kernel, parameters)};
    check_limits(kernel, launch);
    sample_launch(state, kernel, launch);
    Work work = [&state, function, launch] {
      // A graph may replay this after the module has gone.
      const Kernel& loaded = kernel_of(state, function);
      const bool reports = report_wanted();
      const Counters counters = run(loaded, launch, state.memory, state.scratch, reports);
      if (reports) report_launch(loaded, launch, counters);
    };
    state.submit(stream, {.work = std::move(work),
                          .subject = kernel.name,
                          .runs_at_once = is_given_pinned_memory(state, kernel, launch)});
  });
}
