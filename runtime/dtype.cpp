#include "runtime/dtype.h"

#include <array>
#include <bit>
#include <cmath>

#include "runtime/half_arrays.h"

namespace cutline {
namespace {

struct DTypeInfo {
  std::string_view name;
  int64_t size;
};

// In the order of the enum.
constexpr auto kDTypes = std::to_array<DTypeInfo>({{"f64", 8},
                                                   {"f32", 4},
                                                   {"f16", 2},
                                                   {"bf16", 2},
                                                   {"i64", 8},
                                                   {"i32", 4},
                                                   {"i16", 2},
                                                   {"i8", 1},
                                                   {"u8", 1},
                                                   {"bool", 1},
                                                   {"f8e4m3", 1},
                                                   {"f8e5m2", 1}});

template <auto Convert, typename From, typename To>
[[gnu::flatten]] void convert_each(const From* from, To* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = Convert(from[i]);
}

#ifdef __x86_64__
// Plain x86-64 has no f16 conversions. Every processor with AVX2 does.
template <auto Convert, typename From, typename To>
[[gnu::flatten, gnu::target("avx2,f16c")]] void convert_with_avx2(const From* from, To* to, int64_t count) {
  convert_each<Convert>(from, to, count);
}
#endif

template <auto Convert, typename From, typename To>
void convert(const From* from, To* to, int64_t count) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return convert_with_avx2<Convert>(from, to, count);
#endif
  convert_each<Convert>(from, to, count);
}

}  // namespace

int64_t size_of(DType dtype) { return kDTypes[static_cast<size_t>(dtype)].size; }

std::string_view name_of(DType dtype) { return kDTypes[static_cast<size_t>(dtype)].name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t to_bf16(float value) {
  if (std::isnan(value)) return 0x7fc0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

float from_f16(uint16_t bits) { return static_cast<float>(std::bit_cast<_Float16>(bits)); }

uint16_t to_f16(float value) { return std::bit_cast<uint16_t>(static_cast<_Float16>(value)); }

void widen(DType half, const uint16_t* from, float* to, int64_t count) {
  half == DType::F16 ? convert<from_f16>(from, to, count) : convert<from_bf16>(from, to, count);
}

void narrow(DType half, const float* from, uint16_t* to, int64_t count) {
  half == DType::F16 ? convert<to_f16>(from, to, count) : convert<to_bf16>(from, to, count);
}

}  // namespace cutline
