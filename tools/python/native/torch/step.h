// A compiled step that runs on PyTorch's tensors, allocator, threads and stream.
#pragma once

#include <map>

#include "runtime/cuda/queued_control.h"
#include "runtime/executor.h"
#include "tools/python/native/torch/native_call.h"

namespace cutline::torch {

using Tensors = std::vector<Tensor>;
// By the node's name.
using NativeCalls = std::map<std::string, NativeCall>;

// What one call keeps on the host. Forward fills it in, and backward leaves it as it is.
struct Offloaded {
  // For all of the process's pinned memory.
  int64_t limit = INT64_MAX;
  // By their places among the saved buffers.
  std::map<size_t, HostCopy> copies;
};

// What may change from one pass to the next.
struct PassContext {
  // For a GPU, the seed's address in its memory, or 0 if the step draws nothing.
  uint64_t seed = 0;
  void* stream = nullptr;
  // Runs a node that has no native call with PyTorch's kernels. Each result must have storage of its own. A
  // call in pieces gives none, and fills its last operands instead.
  std::function<Tensors(const std::string& node, Tensors operands)> external;
  // If set, it is told of each large buffer before that is allocated.
  std::function<void(int64_t bytes)> make_room;
  // If set, it is offered the gradients of each buffer once they are complete, with their places among the
  // program's. Those that it takes come back empty from backward.
  std::function<bool(const std::vector<size_t>& places, Tensors gradients)> take_gradients;
  // For a step that offloads.
  Offloaded* offloaded = nullptr;
};

// A saved buffer that is an input's or an output's is that very tensor, so that autograd sees it change.
struct SavedSource {
  enum Kind : uint8_t { Own, Input, Output };
  Kind kind = Own;
  // Among forward's inputs or its results.
  int index = 0;
  const TensorRef* tensor = nullptr;
  // Among the program's saved buffers.
  size_t position = 0;
};

class Step {
 public:
  // `gpu` is -1 for the CPU, where matmuls of the `widened` 16-bit types are done in f32.
  Step(Program program, int gpu, std::vector<DType> widened, NativeCalls native_calls);
  ~Step();

  // Of the saved tensors. An offloaded buffer is none.
  const std::vector<SavedSource>& saved_sources() const { return sources_; }

  // Takes the inputs other than tangents. Gives the outputs, and then the saved tensors of kind Own.
  Tensors forward(Tensors inputs, const PassContext& context) const;

  // Takes every saved tensor and then the tangents, and gives the gradients. It frees or overwrites saved
  // tensors of kind Own unless told to `retain` them.
  Tensors backward(Tensors given, const PassContext& context, bool retain) const;

  // The same with the kernels of a PartialProgram, and only that program's tangents and gradients.
  Tensors backward(Tensors given, const PassContext& context, bool retain, const Step& part,
                   std::span<const size_t> saved_positions) const;

 private:
  class PassHost;
  struct MixedMatmuls;

  Memory adopt(Tensor tensor, const TensorRef& wanted) const;
  // Takes the saved tensors off the front of `given`. Those that are not `wanted` are dropped.
  std::vector<Saved> adopt_saved(Tensors& given, std::span<const size_t> wanted, const PassContext& context,
                                 bool retain) const;
  Tensors run_backward(std::vector<Saved> saved, std::span<Tensor> tangents,
                       const PassContext& context) const;
  Tensors hand_over(const std::vector<Output>& results, const std::vector<Memory>& buffers,
                    bool may_share) const;
  TensorType flat_type(BufferId buffer) const;

  Program program_;
  Executor executor_;
  Device device_;
  std::vector<DType> widened_;
  NativeCalls native_calls_;
  // For each buffer, the element type that PyTorch will see in it.
  std::vector<DType> dtypes_;
  std::vector<SavedSource> sources_;
  std::unique_ptr<MixedMatmuls> mixed_;
  // On a GPU.
  std::optional<QueuedControl> control_;
};

}  // namespace cutline::torch
