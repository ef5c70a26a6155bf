#include <algorithm>

#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "runtime/allocations.h"
#include "runtime/cuda/pinned_pool.h"
#include "runtime/kernel_cache.h"
#include "runtime/standalone/system_memory.h"
#include "tools/python/native/bindings.h"
#include "tools/python/native/torch/step.h"

namespace cutline::python {
namespace {

using torch::Tensors;

// Tensors cross as capsules that hold handles, which the receiver then owns.
Tensors take(const nb::list& capsules) {
  Tensors tensors;
  tensors.reserve(capsules.size());
  for (const nb::handle capsule : capsules)
    tensors.emplace_back(static_cast<torch::Handle>(nb::cast<nb::capsule>(capsule).data()));
  return tensors;
}

nb::list give(Tensors tensors) {
  nb::list capsules;
  for (torch::Tensor& tensor : tensors) capsules.append(nb::capsule(tensor.release()));
  return capsules;
}

// `calls` holds the context's functions in their order and then what is offloaded, with None for those that
// are not set.
torch::PassContext context_of(uint64_t seed, uintptr_t stream, const nb::tuple& calls) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python knows a stream by its address.
  torch::PassContext context{seed, reinterpret_cast<void*>(stream)};
  context.external = [call = nb::handle(calls[0])](const std::string& node, Tensors operands) {
    const nb::gil_scoped_acquire locked;
    return take(nb::cast<nb::list>(call(node, give(std::move(operands)))));
  };
  if (const nb::handle call = calls[1]; !call.is_none()) {
    context.make_room = [call](int64_t bytes) {
      const nb::gil_scoped_acquire locked;
      call(bytes);
    };
  }
  if (const nb::handle call = calls[2]; !call.is_none()) {
    context.take_gradients = [call](const std::vector<size_t>& places, Tensors gradients) {
      const nb::gil_scoped_acquire locked;
      return nb::cast<bool>(call(places, give(std::move(gradients))));
    };
  }
  if (!calls[3].is_none()) context.offloaded = nb::cast<torch::Offloaded*>(calls[3]);
  return context;
}

template <typename Pass>
nb::list run_pass(const nb::list& given, uint64_t seed, uintptr_t stream, const nb::tuple& calls, Pass pass) {
  Tensors tensors = take(given);
  const torch::PassContext context = context_of(seed, stream, calls);
  try {
    const nb::gil_scoped_release unlocked;
    tensors = pass(std::move(tensors), context);
  } catch (const std::exception&) {
    // Under a dispatch mode PyTorch's calls go through Python, which then holds the real exception.
    if (PyErr_Occurred()) throw nb::python_error();
    throw;
  }
  return give(std::move(tensors));
}

bool draws_numbers(const Graph& whole) {
  for (std::vector pending{&whole}; !pending.empty();) {
    const Graph* graph = pending.back();
    pending.pop_back();
    for (const Node& node : graph->nodes) {
      if (node.as<op::Random>()) return true;
      if (const auto* loop = node.as<op::Loop>()) pending.push_back(loop->body.get());
    }
  }
  return false;
}

// By name, whether each runs in pieces.
std::map<std::string, bool> external_calls(const Plan& plan) {
  std::map<std::string, bool> calls;
  for (const Task& task : plan.step.tasks) {
    if (task.kind != TaskKind::External) continue;
    const Node& node = plan.graph.nodes[task.nodes.back()];
    calls[plan.graph.origin_name(node)] = node.is_in_pieces();
  }
  return calls;
}

void bind_native_calls(nb::module_& module) {
  using torch::NativeCall;
  using Kind = NativeCall::Argument::Kind;
  nb::enum_<Kind>(module, "ArgumentKind")
      .value("NONE", Kind::None)
      .value("UNDEFINED_TENSOR", Kind::UndefinedTensor)
      .value("OPERAND", Kind::Operand)
      .value("UNSIGNED_OPERAND", Kind::UnsignedOperand)
      .value("WORD", Kind::Word)
      .value("LIST", Kind::List);
  nb::class_<NativeCall::Argument>(module, "NativeArgument")
      .def(nb::init<Kind, bool, std::vector<uint64_t>>());
  nb::class_<NativeCall::Attention>(module, "OwnAttention").def(nb::init<std::array<int, 7>, bool, double>());
  nb::class_<NativeCall>(module, "NativeCall")
      .def(nb::init<std::string, std::string, std::vector<NativeCall::Argument>, size_t, std::vector<size_t>,
                    std::vector<Strides>, int64_t, std::optional<NativeCall::Attention>>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
}

void bind_offloading(nb::module_& module) {
  nb::class_<torch::Offloaded>(module, "Offloaded").def(nb::init<int64_t>());
  module.def("available_memory_bytes", &available_memory_bytes);
  module.def("pinned_bytes", &pinned_bytes);
  module.def("unused_pinned_bytes", [](int gpu) { return pinned_pool(gpu).unused_bytes(); }, WithoutGil());
  module.def(
      "reserve_pinned", [](int gpu, int64_t bytes, int64_t limit) { pinned_pool(gpu).reserve(bytes, limit); },
      WithoutGil());
  module.def("trim_pinned", [](int gpu) { pinned_pool(gpu).trim(); }, WithoutGil());
}

std::vector<std::pair<int, int>> saved_sources(const torch::Step& step) {
  std::vector<std::pair<int, int>> sources;
  for (const torch::SavedSource& source : step.saved_sources())
    sources.emplace_back(source.kind, source.index);
  return sources;
}

void make_step(torch::Step* place, const Program& program, int gpu, const std::vector<std::string>& widened,
               torch::NativeCalls native_calls) {
  std::vector<DType> dtypes;
  for (const DType half : {DType::F16, DType::BF16}) {
    if (std::ranges::count(widened, name_of(half)) > 0) dtypes.push_back(half);
  }
  const nb::gil_scoped_release unlocked;
  new (place) torch::Step(program, gpu, std::move(dtypes), std::move(native_calls));
}

CompileOptions options_for_host(const Plan& plan, const std::string& arch) {
  return {.hardware = plan.hardware(),
          .arch = arch,
          .cache = default_cache_directory(),
          .host_runs_opaque_ops = true};
}

Program compile_for_host(const Plan& plan, const std::string& arch, bool forward_only) {
  CompileOptions options = options_for_host(plan, arch);
  options.forward_only = forward_only;
  return compile(plan.graph, plan.schedule, options);
}

std::pair<Program, std::vector<size_t>> compile_backward_for_host(const Plan& plan, const std::string& arch,
                                                                  const std::vector<std::string>& absent) {
  PartialProgram part = compile_backward(plan.graph, plan.schedule, absent, options_for_host(plan, arch));
  return {std::move(part.program), std::move(part.saved_positions)};
}

}  // namespace

void bind_torch(nb::module_& module) {
  bind_native_calls(module);
  bind_offloading(module);
  module.def("compile_for_host", &compile_for_host, WithoutGil());
  module.def("compile_backward_for_host", &compile_backward_for_host, WithoutGil());
  module.def("check_queued_faults", &check_queued_faults);
  module.def("draws_numbers", [](const Plan& plan) { return draws_numbers(plan.graph); });
  module.def("external_calls", &external_calls);
  module.def("allocations", [](const Program& program, bool backward, bool takes_early) {
    return allocations_of(program, backward ? Pass::Backward : Pass::Forward, takes_early);
  });
  module.def("saved_buffers", [](const Program& program) { return program.saved; });
  nb::class_<torch::Step>(module, "TorchStep")
      .def("__init__", &make_step)
      .def("saved_sources", &saved_sources)
      .def("forward",
           [](const torch::Step& step, const nb::list& inputs, uint64_t seed, uintptr_t stream,
              const nb::tuple& calls) {
             return run_pass(inputs, seed, stream, calls,
                             [&](Tensors tensors, const torch::PassContext& context) {
                               return step.forward(std::move(tensors), context);
                             });
           })
      .def("backward_in_part",
           [](const torch::Step& step, const nb::list& given, uint64_t seed, uintptr_t stream,
              const nb::tuple& calls, bool retain, const torch::Step& part,
              const std::vector<size_t>& saved_positions) {
             return run_pass(
                 given, seed, stream, calls, [&](Tensors tensors, const torch::PassContext& context) {
                   return step.backward(std::move(tensors), context, retain, part, saved_positions);
                 });
           })
      .def("backward", [](const torch::Step& step, const nb::list& given, uint64_t seed, uintptr_t stream,
                          const nb::tuple& calls, bool retain) {
        return run_pass(given, seed, stream, calls, [&](Tensors tensors, const torch::PassContext& context) {
          return step.backward(std::move(tensors), context, retain);
        });
      });
}

}  // namespace cutline::python
