#include "runtime/standalone/random_inputs.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/strided.h"

namespace cutline {
namespace {

// SplitMix64. The standard distributions differ between libraries, and are several times slower.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t next() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }

  // In [-1, 1).
  double next_signed() { return static_cast<double>(static_cast<int64_t>(next()) >> 10) * 0x1p-53; }

 private:
  uint64_t state_;
};

struct Spread {
  double middle, radius;
};

Spread spread_of(const Input& input) {
  const TensorType& type = input.tensor.type;
  if (input.default_value) return {*input.default_value, 0};
  if (input.role == Role::Tangent && type.rank() == 0) return {1, 0};
  // Scales and running variances, which must be positive. Biases come to no harm.
  if ((input.role == Role::Parameter || input.updated) && type.rank() <= 1) return {1, 0.5};
  // A uniform draw from [-sqrt(3), sqrt(3)) has variance 1. A weight divides that by its fan-in.
  const int64_t fan_in = input.role == Role::Parameter ? element_count(std::span(type.shape).subspan(1)) : 1;
  return {0, std::numbers::sqrt3 / std::sqrt(std::max<int64_t>(fan_in, 1))};
}

// An integer of unknown use may be a mask, or an index that the compiler could not trace. 0 and 1 suit both.
int64_t integer_bound(const Input& input) {
  const DType dtype = input.tensor.type.dtype;
  if (dtype == DType::Bool) return 2;
  const int value_bits = std::min<int>(8 * size_of(dtype) - (dtype == DType::U8 ? 0 : 1), 62);
  return std::clamp<int64_t>(input.index_bound.value_or(2), 1, int64_t{1} << value_bits);
}

Tensor draw(const Input& input, Random random) {
  const auto& [address, type, strides] = input.tensor;
  // Where elements share memory, it is the memory that is drawn.
  const bool shared = may_overlap(type.shape, strides);
  Tensor tensor(shared ? TensorType{type.dtype, {element_span(type.shape, strides)}} : type);
  const int64_t count = tensor.type().elements();
  if (is_float(type.dtype) && !input.index_bound) {
    const auto [middle, radius] = spread_of(input);
    for (int64_t i = 0; i < count; ++i) tensor.set_real(i, middle + radius * random.next_signed());
  } else {
    const int64_t bound = integer_bound(input);
    for (int64_t i = 0; i < count; ++i) tensor.set_integer(i, random.next() % bound);
  }
  return shared ? read_strided(type, strides, tensor.data()) : tensor;
}

}  // namespace

NamedTensors random_inputs(const Program& program, uint64_t seed) {
  Random seeds(seed);
  NamedTensors inputs;
  for (const Input& input : program.inputs) inputs[input.name] = draw(input, Random(seeds.next()));
  return inputs;
}

}  // namespace cutline
