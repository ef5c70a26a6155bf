#include "driver/driver.h"

#include <cstdio>
#include <deque>
#include <exception>
#include <utility>

#include "gpusim.h"

namespace gpusim {
namespace {

void check_ready(const Driver& state, Needs needs) {
  if (needs == Needs::Nothing) return;
  if (!state.initialised) fail(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
  if (needs != Needs::Context) return;
  if (context_stack().empty()) fail(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  if (state.context_references == 0)
    fail(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the current context was destroyed");
}

CUresult report(Driver& state, const char* name, CUresult status, const char* message) {
  state.last_fault = fmt::format("{}: {}", name, message);
  std::fprintf(stderr, "gpusim: %s\n", state.last_fault.c_str());
  for (const auto& [handle, reader] : state.log_readers)
    reader.first(reader.second, CU_LOG_LEVEL_ERROR, state.last_fault.data(), state.last_fault.size());
  return status;
}

}  // namespace

uintptr_t next_handle() {
  static uintptr_t last = 0x1000;
  return last += 16;
}

// Neither is ever destroyed, since a client's static objects may call in while the process exits.
Driver& driver() {
  static auto& state = *new Driver;
  return state;
}

std::vector<CUcontext>& context_stack() {
  static auto& stacks = *new std::deque<std::vector<CUcontext>>;
  thread_local std::vector<CUcontext>& stack = stacks.emplace_back();
  return stack;
}

CUstreamCaptureMode& thread_capture_mode() {
  thread_local CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  return mode;
}

void Driver::destroy_context() {
  std::exception_ptr failure;
  try {
    scheduler.run_all();
  } catch (...) {
    failure = std::current_exception();
  }
  scheduler.reset();
  default_stream = {};
  abandoned_allocations += allocations.size();
  allocations.clear();
  functions.clear();
  modules.clear();
  streams.clear();
  events.clear();
  physical.clear();
  mappings.clear();
  graphs.clear();
  executable_graphs.clear();
  memory.free_all();
  scratch = {};
  capturing_streams = 0;
  if (failure) std::rethrow_exception(failure);
}

Stream& Driver::stream(CUstream handle) {
  return !handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD ? default_stream
                                                                                 : streams[handle];
}

void Driver::submit(CUstream handle, Task task, Work when_dry) {
  Stream& target = stream(handle);
  if (is_dry()) task.work = when_dry ? std::move(when_dry) : [] {};
  if (target.is_capturing()) return graphs[target.capture->graph].push_back(std::move(task));
  if (is_dry()) return task.work();
  scheduler.issue(target.timeline, call, std::move(task));
}

void Driver::forbid_capture() const {
  if (capturing_streams && thread_capture_mode() != CU_STREAM_CAPTURE_MODE_RELAXED)
    fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed while a stream is capturing");
}

CUresult enter(const char* name, Needs needs, const std::function<void(Driver&)>& body) {
  Driver& state = driver();
  const std::lock_guard lock(state.mutex);
  try {
    check_ready(state, needs);
    if (needs == Needs::Context && state.scheduler.status() != CUDA_SUCCESS) return state.scheduler.status();
    state.call = name;
    body(state);
    return CUDA_SUCCESS;
  } catch (const Fault& fault) {
    return report(state, fault.culprit() ? fault.culprit() : name, fault.status(), fault.what());
  } catch (const std::bad_alloc&) {
    return report(state, name, CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory");
  }
}

const char* last_fault() {
  thread_local std::string message;
  const std::lock_guard lock(driver().mutex);
  message = driver().last_fault;
  return message.c_str();
}

}  // namespace gpusim

const char* gpusim_last_fault() {
  gpusim::enter(__func__, gpusim::Needs::Nothing, [](gpusim::Driver& state) { state.scheduler.run_all(); });
  return gpusim::last_fault();
}

int64_t gpusim_live_allocations() {
  const std::lock_guard lock(gpusim::driver().mutex);
  return gpusim::driver().live_allocations();
}

void gpusim_refuse(const char* call) {
  gpusim::enter(call, gpusim::Needs::Nothing, [](gpusim::Driver&) {
    gpusim::fail(CUDA_ERROR_NOT_SUPPORTED, "this call is not simulated");
  });
}

const char* dry_card_counts() {
  thread_local std::string json;
  gpusim::Driver& state = gpusim::driver();
  const std::lock_guard lock(state.mutex);
  json = fmt::format(R"({{"pinned_bytes": {})", state.memory.pinned_bytes());
  for (const auto& [what, amount] : std::exchange(state.counts, {}))
    json += fmt::format(R"(, "{}": {})", what, amount);
  return (json += "}").c_str();
}
