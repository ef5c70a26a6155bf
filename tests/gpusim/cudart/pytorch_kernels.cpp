#include "cudart/pytorch_kernels.h"

#include <cstring>
#include <random>
#include <span>

#include "cudart/elements.h"

namespace gpusim {
namespace {

// Reads the members of a structure in order.
class Fields {
 public:
  explicit Fields(const void* start) : start_(static_cast<const std::byte*>(start)) {}

  const void* next(uint64_t bytes, uint64_t alignment) {
    offset_ = (offset_ + alignment - 1) / alignment * alignment + bytes;
    return start_ + offset_ - bytes;
  }
  template <typename T>
  T next() {
    T value;
    std::memcpy(&value, next(sizeof value, alignof(T)), sizeof value);
    return value;
  }
  Number next(ElementType type) { return decode(type, next(size_of(type), size_of(type))); }

 private:
  const std::byte* start_;
  uint64_t offset_ = 0;
};

bool has(std::string_view name, std::string_view part) { return name.find(part) != std::string_view::npos; }

[[noreturn]] void refuse(std::string_view name) {
  fail(CUDA_ERROR_NOT_SUPPORTED, "of PyTorch's own kernels only fill, copy and add are simulated, and not {}",
       name);
}

// The type whose name follows the first `opening`.
ElementType type_after(std::string_view name, std::string_view opening) {
  const std::string_view rest = name.substr(name.find(opening) + opening.size());
  return element_type_named(rest.substr(0, rest.find_first_of(">),")));
}

// result = constant + the sum of factor x operand, which covers them all.
struct Formula {
  // The result's first.
  std::vector<ElementType> types;
  std::optional<Number> constant;
  std::vector<Number> factors;
};

size_t operand_count(std::string_view name) {
  return has(name, "FillFunctor<") ? 1 : has(name, "CUDAFunctor_add<") ? 3 : 2;
}

Formula formula_of(std::string_view name, Fields& functor) {
  if (has(name, "FillFunctor<")) {
    const ElementType type = type_after(name, "FillFunctor<");
    return {{type}, functor.next(type), {}};
  }
  if (has(name, "CUDAFunctor_add<")) {
    const ElementType type = type_after(name, "CUDAFunctor_add<");
    return {{type, type, type}, std::nullopt, {1, functor.next(arithmetic_type(type))}};
  }
  if (has(name, "CUDAFunctorOnSelf_add<")) {
    const ElementType type = type_after(name, "CUDAFunctorOnSelf_add<");
    const Number other = functor.next(arithmetic_type(type));
    return {{type, type}, other * functor.next(arithmetic_type(type)), {1}};
  }
  // A copy's functor has no members, and takes one byte.
  functor.next<char>();
  const auto copy = [](ElementType to, ElementType from) { return Formula{{to, from}, std::nullopt, {1}}; };
  if (has(name, "::converting_copy_kernel_cuda<")) {
    const std::string_view types = name.substr(name.find("::converting_copy_kernel_cuda<"));
    return copy(type_after(types, ", "), type_after(types, "<"));
  }
  if (has(name, "::bfloat16_copy_kernel_cuda")) return copy(ElementType::BF16, ElementType::F32);
  if (has(name, "::float16_copy_kernel_cuda")) return copy(ElementType::F16, ElementType::F32);
  if (has(name, "::bfloat16tofloat32_copy_kernel_cuda")) return copy(ElementType::F32, ElementType::BF16);
  if (has(name, "::float16tofloat32_copy_kernel_cuda")) return copy(ElementType::F32, ElementType::F16);
  // The first lambda that has a parameter is the functor.
  std::string_view rest = name.substr(name.find("direct_copy_kernel_cuda"));
  while (rest.substr(rest.find("{lambda(")).starts_with("{lambda()"))
    rest.remove_prefix(rest.find("{lambda(") + 1);
  const ElementType type = type_after(rest, "{lambda(");
  return copy(type, type);
}

// Where the elements of a kernel's tensors lie.
struct Walk {
  uint32_t count = 0;
  std::vector<uint64_t> starts;
  // Fastest first. With none, each tensor is contiguous.
  std::vector<uint32_t> sizes;
  // In bytes, for each dimension and then each tensor.
  std::vector<uint32_t> strides;

  uint64_t address(size_t tensor, uint32_t index, ElementType type) const {
    if (sizes.empty()) return starts[tensor] + index * size_of(type);
    uint64_t at = starts[tensor];
    for (size_t dim = 0; dim < sizes.size(); index /= sizes[dim++])
      at += uint64_t{index % sizes[dim]} * strides[dim * starts.size() + tensor];
    return at;
  }

  // From an OffsetCalculator.
  void read_strides(Fields& fields, size_t tensors) {
    constexpr size_t kMostDims = 25;
    const auto dims = fields.next<uint32_t>();
    for (size_t dim = 0; dim < kMostDims; ++dim) sizes.push_back(fields.next<std::array<uint32_t, 3>>()[0]);
    for (size_t i = 0; i < kMostDims * tensors; ++i) strides.push_back(fields.next<uint32_t>());
    sizes.resize(dims);
  }

  void read_starts(Fields& fields, size_t tensors) {
    for (size_t i = 0; i < tensors; ++i) starts.push_back(fields.next<uint64_t>());
  }
};

void read_types(Fields& fields, std::span<ElementType> types) {
  for (ElementType& type : types) type = element_type_numbered(fields.next<int8_t>());
}

Work emulate_elementwise(std::string_view name, void** parameters, const GlobalMemory& memory) {
  const size_t tensors = operand_count(name);
  Walk walk{.count = Fields(parameters[0]).next<uint32_t>()};
  Fields captured(parameters[1]);
  Formula formula;
  if (has(name, "vectorized_elementwise_kernel<") || has(name, "unrolled_elementwise_kernel<")) {
    formula = formula_of(name, captured);
    Fields data(parameters[2]);
    walk.read_starts(data, tensors);
    if (has(name, "LoadWithCast<")) {
      Fields loader(parameters[5]), storer(parameters[6]);
      read_types(loader, std::span(formula.types).subspan(1));
      read_types(storer, std::span(formula.types).first(1));
    }
  } else if (has(name, "::elementwise_kernel<")) {
    // The lambda's captures, in the order in which it first uses them.
    walk.read_strides(captured, tensors);
    walk.read_starts(captured, tensors);
    formula = formula_of(name, captured);
    if (has(name, "gpu_kernel_impl<")) read_types(captured, formula.types);
  } else {
    refuse(name);
  }
  return [=, &memory] {
    for (uint32_t index = 0; index < walk.count; ++index) {
      std::optional<Number> sum = formula.constant;
      for (size_t i = 1; i < tensors; ++i) {
        const auto operand = load(memory, formula.types[i], walk.address(i, index, formula.types[i]));
        if (!operand) {
          sum.reset();
          break;
        }
        sum = sum ? *sum + formula.factors[i - 1] * *operand : formula.factors[i - 1] * *operand;
      }
      store(memory, formula.types[0], walk.address(0, index, formula.types[0]), sum);
    }
  };
}

struct Stretch {
  uint64_t to, from, count;
};

// From a TensorListMetadata with these capacities. Nothing if it does not have them.
template <size_t Tensors, size_t Blocks, typename Index>
std::vector<Stretch> stretches_of(const void* metadata, uint32_t blocks,
                                  const std::array<ElementType, 2>& types, const GlobalMemory& memory) {
  constexpr uint64_t kChunk = 65536;
  Fields fields(metadata);
  const auto [from, to, counts] = fields.next<std::array<std::array<uint64_t, Tensors>, 3>>();
  const auto tensors = fields.next<std::array<Index, Blocks>>();
  const auto chunks = fields.next<std::array<uint32_t, Blocks>>();
  const auto is_there = [&](uint64_t address, uint64_t bytes) {
    const Region* region = memory.device_region_at(address);
    return region && region->holds(address, bytes);
  };
  std::vector<Stretch> stretches;
  for (uint32_t block = 0; block < blocks; ++block) {
    const size_t i = block < Blocks ? tensors[block] : Tensors;
    if (i >= Tensors || chunks[block] * kChunk >= counts[i] || counts[i] >> kWindowShift ||
        !is_there(to[i], counts[i] * size_of(types[0])) || !is_there(from[i], counts[i] * size_of(types[1])))
      return {};
    const uint64_t first = chunks[block] * kChunk;
    stretches.push_back({to[i] + first * size_of(types[0]), from[i] + first * size_of(types[1]),
                         std::min(kChunk, counts[i] - first)});
  }
  return stretches;
}

// `_foreach_copy_`, which stages a captured graph's inputs. Releases differ in how many tensors a launch
// takes.
Work emulate_copies(std::string_view name, uint32_t blocks, void** parameters, const GlobalMemory& memory) {
  const std::string_view functor = name.substr(name.find("::Copy<"));
  const std::array types{type_after(functor, "<"), type_after(functor, ", ")};
  std::vector<Stretch> stretches = stretches_of<64, 320, uint8_t>(parameters[0], blocks, types, memory);
  if (stretches.empty()) stretches = stretches_of<448, 2240, uint16_t>(parameters[0], blocks, types, memory);
  if (stretches.empty()) refuse(name);
  return [=, &memory] {
    for (const auto& [to, from, count] : stretches) {
      for (uint64_t i = 0; i < count; ++i)
        store(memory, types[0], to + i * size_of(types[0]),
              load(memory, types[1], from + i * size_of(types[1])));
    }
  };
}

// `random_()` of an int64 with no dimensions. Its bits are not Philox's, but like them depend on the
// generator's seed and offset alone. In a captured graph those two lie in the device's memory.
Work emulate_seed(std::string_view name, void** parameters, const GlobalMemory& memory) {
  if (Fields(parameters[0]).next<int64_t>() != 1) refuse(name);
  Fields generator(parameters[1]);
  const auto [seed, offset, further] = generator.next<std::array<uint64_t, 3>>();
  const bool captured = generator.next<bool>();
  Fields captured_by_store(parameters[3]);
  Walk().read_strides(captured_by_store, 1);
  const auto address = captured_by_store.next<uint64_t>();
  return [=, &memory] {
    const auto value_of = [&](uint64_t word) {
      return captured
                 ? static_cast<uint64_t>(static_cast<int64_t>(load(memory, ElementType::I64, word).value()))
                 : word;
    };
    const uint64_t key = value_of(seed), counter = value_of(offset) + (captured ? further & UINT32_MAX : 0);
    std::seed_seq words{key, key >> 32, counter, counter >> 32};
    store(memory, ElementType::I64, address, std::mt19937_64(words)() >> 1);
  };
}

}  // namespace

Work emulate_pytorch_kernel(const std::string& name, uint32_t blocks, void** parameters,
                            GlobalMemory& memory) {
  if (has(name, "multi_tensor_apply_kernel<") && has(name, "::Copy<"))
    return emulate_copies(name, blocks, parameters, memory);
  if (has(name, "distribution_elementwise_grid_stride_kernel<unsigned long") && has(name, "::random_kernel<"))
    return emulate_seed(name, parameters, memory);
  for (const char* known :
       {"FillFunctor<", "CUDAFunctor_add<", "CUDAFunctorOnSelf_add<", "::direct_copy_kernel_cuda",
        "::converting_copy_kernel_cuda<", "float16_copy_kernel_cuda", "float16tofloat32_copy_kernel_cuda"}) {
    if (has(name, known)) return emulate_elementwise(name, parameters, memory);
  }
  refuse(name);
}

}  // namespace gpusim
