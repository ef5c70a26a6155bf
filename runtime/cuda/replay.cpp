#include "runtime/cuda/replay.h"

#include <utility>

#include "runtime/allocations.h"
#include "runtime/arena.h"
#include "runtime/cuda/control.h"
#include "runtime/cuda/cuda_host.h"
#include "runtime/error.h"
#include "runtime/executor.h"
#include "runtime/kernels.h"

namespace cutline {
namespace {

// A loop's body is visited once.
void for_each_action(const Program& program, const std::function<void(const Action&)>& visit) {
  const std::function<void(const std::vector<Action>&)> walk = [&](const std::vector<Action>& actions) {
    for (const Action& each : actions) {
      visit(each);
      if (const auto* loop = std::get_if<action::Loop>(&each.what)) walk(loop->body);
    }
  };
  walk(program.forward);
  walk(program.backward);
}

// With an offset for each buffer. The inputs take no room.
Arena arena_of(const Program& program) {
  std::vector<Tenant> tenants(program.buffer_bytes.size());
  int64_t now = 0;
  for_each_action(program, [&](const Action& each) {
    ++now;
    if (const auto* born = std::get_if<action::Allocate>(&each.what)) {
      Tenant& tenant = tenants[born->buffer];
      tenant = {program.buffer_bytes[born->buffer], tenant.first > 0 ? tenant.first : now, INT64_MAX};
    } else if (const auto* freed = std::get_if<action::Free>(&each.what)) {
      tenants[freed->buffer].last = now;
    }
  });
  // The caller holds the outputs throughout backward.
  for (const Output& output : program.outputs) {
    if (output.tensor.address.buffer >= 0) tenants[output.tensor.address.buffer].last = INT64_MAX;
  }
  return place_in_arena(tenants);
}

// One of the driver's objects, which is destroyed in the GPU's context.
template <typename Handle>
std::shared_ptr<std::remove_pointer_t<Handle>> owned(const Gpu& gpu, Handle handle,
                                                     CUresult (*destroy)(Handle)) {
  return {handle, [&gpu, destroy](Handle done) {
            const ContextScope scope(gpu, std::nothrow);
            if (done) warn_on_failure(destroy(done), "release a recorded step");
          }};
}

// The default stream cannot be captured, and no other work may enter one that is.
std::shared_ptr<CUstream_st> make_stream(const Gpu& gpu) {
  const ContextScope scope(gpu);
  CUstream stream = nullptr;
  check_cuda(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "make a stream");
  return owned(gpu, stream, driver().cuStreamDestroy);
}

class Recorder final : public CudaHost {
 public:
  Recorder(int cuda_device, CUstream stream, Memory memory, std::vector<int64_t> offsets, Memory control)
      : CudaHost(cuda_device, stream),
        memory_(std::move(memory)),
        offsets_(std::move(offsets)),
        control_(std::move(control)) {}

  Memory allocate_buffer(BufferId buffer, int64_t /*bytes*/) override {
    return {memory_, memory_.get() + offsets_[buffer]};
  }
  Memory control() override { return control_; }

  std::shared_ptr<CUgraphExec_st> record(const Gpu& gpu, const std::function<void()>& queue) {
    auto* const captured = static_cast<CUstream>(stream());
    const auto end_capture = [&](CUresult& status) {
      CUgraph graph = nullptr;
      status = driver().cuStreamEndCapture(captured, &graph);
      return owned(gpu, graph, driver().cuGraphDestroy);
    };
    // Relaxed, since cuBLASLt loads its kernels at first use, and other threads go on with their own work.
    check_cuda(driver().cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_RELAXED),
               "start to record a pass");
    CUresult status = CUDA_SUCCESS;
    try {
      queue();
    } catch (...) {
      end_capture(status);
      throw;
    }
    const std::shared_ptr<CUgraph_st> graph = end_capture(status);
    check_cuda(status, "record a pass");
    CUgraphExec executable = nullptr;
    check_cuda(driver().cuGraphInstantiate(&executable, graph.get(), 0), "prepare a recorded pass");
    return owned(gpu, executable, driver().cuGraphExecDestroy);
  }

 private:
  Memory memory_;
  std::vector<int64_t> offsets_;
  Memory control_;
};

void require_replayable(const Program& program) {
  if (program.target != Target::Cuda)
    throw UserError("only a step that was compiled for cuda can be replayed");
  if (host_bytes_of(program) > 0)
    throw UserError("a step that offloads cannot be replayed; compile it with no host memory");
}

}  // namespace

struct Replay::State {
  State(const Program& program, std::vector<Memory> inputs, int cuda_device, void* stream)
      : program(program),
        gpu(cuda_device),
        executor(program, cuda_device),
        host(cuda_device, stream),
        stream(static_cast<CUstream>(stream)),
        inputs(std::move(inputs)),
        control(host.allocate(sizeof(Control))),
        recording_stream(make_stream(gpu)) {}

  const Program& program;
  Gpu gpu;
  Executor executor;
  CudaHost host;
  CUstream stream;
  std::vector<Memory> inputs, outputs, gradients;
  Memory control;
  std::shared_ptr<CUstream_st> recording_stream;
  // Kept, since the graphs use its memory.
  std::unique_ptr<Recorder> recorder;
  std::shared_ptr<CUgraphExec_st> forward, backward;
  bool awaits_backward = false, may_be_running = false;
};

Replay::Replay(const Program& program, std::vector<Memory> inputs, int cuda_device, void* stream) {
  require_replayable(program);
  state_ = std::make_unique<State>(program, std::move(inputs), cuda_device, stream);
  State& it = *state_;
  const ContextScope scope(it.gpu);
  clear_fault(it.control, it.stream);
  Arena arena = arena_of(program);
  it.recorder =
      std::make_unique<Recorder>(cuda_device, it.recording_stream.get(), it.host.allocate(arena.bytes),
                                 std::move(arena.offsets), it.control);
  for_each_action(program, [&](const Action& each) {
    if (const auto* matmul = std::get_if<action::Matmul>(&each.what)) it.recorder->prepare(*matmul);
  });
  // The memory must exist before another stream may name it.
  it.host.synchronize();

  PassResult forward;
  it.forward =
      it.recorder->record(it.gpu, [&] { forward = it.executor.forward(*it.recorder, it.inputs, 0); });
  it.outputs = std::move(forward.results);
  it.backward = it.recorder->record(it.gpu, [&] {
    it.gradients = it.executor.backward(*it.recorder, it.inputs, std::move(forward.saved), 0).results;
  });
}

Replay::~Replay() {
  // The caller may free the inputs next.
  if (!state_->may_be_running) return;
  const ContextScope scope(state_->gpu, std::nothrow);
  warn_on_failure(state_->gpu.cuda().cuStreamSynchronize(state_->stream), "finish the last pass");
}

void Replay::forward(uint64_t seed) {
  const ContextScope scope(state_->gpu);
  state_->may_be_running = true;
  set_seed(state_->control, seed, state_->stream);
  check_cuda(driver().cuGraphLaunch(state_->forward.get(), state_->stream), "replay forward");
  state_->awaits_backward = true;
}

void Replay::backward() {
  if (!std::exchange(state_->awaits_backward, false))
    throw UserError("backward overwrites what forward saved; replay forward first");
  const ContextScope scope(state_->gpu);
  state_->may_be_running = true;
  check_cuda(driver().cuGraphLaunch(state_->backward.get(), state_->stream), "replay backward");
}

void Replay::wait() {
  const ContextScope scope(state_->gpu);
  const uint64_t fault = read_fault(state_->control, state_->stream);
  state_->may_be_running = false;
  if (fault != 0) clear_fault(state_->control, state_->stream);
  check_fault(state_->program.checks, fault);
}

const std::vector<Memory>& Replay::outputs() const { return state_->outputs; }
const std::vector<Memory>& Replay::gradients() const { return state_->gradients; }

int64_t Replay::bytes_for(const Program& program) { return arena_of(program).bytes; }

}  // namespace cutline
