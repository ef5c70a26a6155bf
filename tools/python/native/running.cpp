#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "tools/capi/include/cutline/dlpack_types.h"
#include "tools/python/native/bindings.h"

namespace cutline::python {
namespace {

template <typename NdArray>
Array share(const std::string& name, const NdArray& given) {
  const auto [code, bits, lanes] = given.dtype();
  const std::optional<DType> dtype = dtype_from_dlpack(code, bits, lanes);
  if (!dtype) throw UserError("input '{}' has an element type that Cutline lacks", name);
  const bool on_gpu = given.device_type() == nb::device::cuda::value;
  if (!on_gpu && given.device_type() != nb::device::cpu::value &&
      given.device_type() != nb::device::cuda_host::value)
    throw UserError("input '{}' is neither in host memory nor on a CUDA device", name);
  const auto owner = std::make_shared<NdArray>(given);
  return {.type = {*dtype, {given.shape_ptr(), given.shape_ptr() + given.ndim()}},
          .strides = {given.stride_ptr(), given.stride_ptr() + given.ndim()},
          .data = Memory(owner, const_cast<std::byte*>(static_cast<const std::byte*>(given.data()))),
          .device = on_gpu ? given.device_id() : Array::kHostMemory,
          .read_only = NdArray::ReadOnly};
}

NamedArrays import_arrays(const nb::dict& given) {
  NamedArrays arrays;
  for (const auto [key, value] : given) {
    const std::string name = nb::str(key).c_str();
    if (nb::ndarray<> writable; nb::try_cast(value, writable, false) && writable.is_valid()) {
      arrays.emplace(name, share(name, writable));
    } else if (nb::ndarray<nb::ro> fixed; nb::try_cast(value, fixed, false) && fixed.is_valid()) {
      arrays.emplace(name, share(name, fixed));
    } else {
      throw UserError("input '{}', of type {}, does not give its memory through DLPack", name,
                      nb::inst_name(value).c_str());
    }
  }
  return arrays;
}

nb::dict export_arrays(const NamedArrays& arrays) {
  nb::dict results;
  for (const auto& [name, array] : arrays) {
    const nb::capsule owner(new Memory(array.data),
                            [](void* memory) noexcept { delete static_cast<Memory*>(memory); });
    const std::vector<size_t> shape(array.type.shape.begin(), array.type.shape.end());
    const DType dtype = array.type.dtype;
    const bool on_gpu = array.device != Array::kHostMemory;
    results[nb::cast(name)] = nb::ndarray<nb::array_api>(
        array.data.get(), shape.size(), shape.data(), owner, array.strides.data(),
        {dlpack_code(dtype), static_cast<uint8_t>(size_of(dtype) * 8), 1},
        on_gpu ? nb::device::cuda::value : nb::device::cpu::value, on_gpu ? array.device : 0);
  }
  return results;
}

nb::tuple forward(const StepRunner& step, const nb::dict& given, uint64_t seed) {
  const NamedArrays inputs = import_arrays(given);
  ForwardResult result;
  {
    const nb::gil_scoped_release unlocked;
    result = step.forward(inputs, seed);
  }
  return nb::make_tuple(export_arrays(result.outputs), std::move(result.tape));
}

nb::dict backward(const StepRunner& step, Tape& shared, const nb::dict& given) {
  const NamedArrays tangents = import_arrays(given);
  // Taken while the lock is held, so that two threads cannot both use it.
  Tape tape = std::exchange(shared, {});
  NamedArrays gradients;
  try {
    const nb::gil_scoped_release unlocked;
    gradients = step.backward(tape, tangents);
  } catch (...) {
    if (tape.program) shared = std::move(tape);
    throw;
  }
  return export_arrays(gradients);
}

Recording record(const StepRunner& step, const nb::dict& given) {
  const NamedArrays inputs = import_arrays(given);
  const nb::gil_scoped_release unlocked;
  return step.record(inputs);
}

void bind_recording(nb::module_& module) {
  nb::class_<Recording>(module, "Recording")
      .def("inputs", [](const Recording& it) { return export_arrays(it.inputs); })
      .def("outputs", [](const Recording& it) { return export_arrays(it.outputs); })
      .def("gradients", [](const Recording& it) { return export_arrays(it.gradients); })
      .def("forward", [](Recording& it, uint64_t seed) { it.replay->forward(seed); })
      .def("backward", [](Recording& it) { it.replay->backward(); })
      .def("wait", [](Recording& it) { it.replay->wait(); }, WithoutGil());
}

void bind_program(nb::module_& module) {
  nb::class_<TensorRef>(module, "TensorRef")
      .def_prop_ro("dtype", [](const TensorRef& tensor) { return std::string(name_of(tensor.type.dtype)); })
      .def_prop_ro("shape", [](const TensorRef& tensor) { return tensor.type.shape; })
      .def_ro("strides", &TensorRef::strides);
  nb::class_<Input>(module, "Input")
      .def_ro("name", &Input::name)
      .def_ro("tensor", &Input::tensor)
      .def_prop_ro("role",
                   [](const Input& input) { return std::string(kRoleNames[static_cast<int>(input.role)]); });
  nb::class_<Output>(module, "Output").def_ro("name", &Output::name).def_ro("tensor", &Output::tensor);
  nb::class_<Program>(module, "Program")
      .def_ro("inputs", &Program::inputs)
      .def_ro("outputs", &Program::outputs)
      .def_ro("gradients", &Program::gradients)
      .def_ro("peak_bytes", &Program::peak_bytes)
      .def_ro("arch", &Program::arch)
      .def(
          "save",
          [](const Program& program, const std::filesystem::path& path, const Trace* trace) {
            save_bundle(program, path, trace ? write_trace(*trace) : "");
          },
          nb::arg(), nb::arg().none(), WithoutGil());
  module.def("compile", nb::overload_cast<const Plan&, const std::string&>(&compile), WithoutGil());
  module.def("load_bundle", &load_bundle, WithoutGil());
}

}  // namespace

void bind_running(nb::module_& module) {
  bind_program(module);
  bind_recording(module);
  const nb::class_<Tape> tape(module, "Tape");
  nb::class_<StepRunner>(module, "StepRunner")
      .def(nb::init<Program, int>())
      .def("forward", &forward)
      .def("backward", &backward)
      .def("release_memory", &StepRunner::release_memory, WithoutGil())
      .def("record", &record, nb::keep_alive<0, 1>());
}

}  // namespace cutline::python
