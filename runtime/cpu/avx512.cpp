#include "runtime/cpu/vector_attention.h"
#include "runtime/cpu/vector_matmul.h"

#ifdef __x86_64__
#include <immintrin.h>

#define CUTLINE_VECTORS gnu::target("avx512f")
#include "runtime/cpu/blocked_attention.h"

namespace cutline::tiles {
namespace {

struct Avx512 {
  using Vector = __m512;
  using Mask = __mmask16;
  static constexpr int64_t kLanes = 16;

  static Mask first_lanes(int64_t count) { return (1U << std::clamp<int64_t>(count, 0, kLanes)) - 1; }

  [[CUTLINE_VECTORS]] static Vector load(const float* from, Mask lanes) {
    return _mm512_maskz_loadu_ps(lanes, from);
  }
  [[CUTLINE_VECTORS]] static void store(float* to, Vector value, Mask lanes = 0xffff) {
    _mm512_mask_storeu_ps(to, lanes, value);
  }
  [[CUTLINE_VECTORS]] static Vector multiply_add(float factor, const float* packed, Vector sum) {
    return _mm512_fmadd_ps(_mm512_set1_ps(factor), _mm512_load_ps(packed), sum);
  }
  [[CUTLINE_VECTORS]] static Vector multiply_add(Vector a, Vector b, Vector sum) {
    return _mm512_fmadd_ps(a, b, sum);
  }

  // Each round swaps one bit of the vector's number with the same bit of the lane's.
  [[CUTLINE_VECTORS, gnu::always_inline]] static void transpose(Vector (&vectors)[kLanes]) {
    const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
#pragma GCC unroll 4
    for (int bit = 1; bit < kLanes; bit *= 2) {
      const __mmask16 has_bit = _mm512_test_epi32_mask(lanes, _mm512_set1_epi32(bit));
      const __m512i lower = _mm512_mask_xor_epi32(lanes, has_bit, lanes, _mm512_set1_epi32(kLanes + bit));
      const __m512i upper = _mm512_xor_epi32(lower, _mm512_set1_epi32(bit));
#pragma GCC unroll 16
      for (int at = 0; at < kLanes; ++at) {
        if (at & bit) continue;
        const __m512 a = vectors[at], b = vectors[at + bit];
        vectors[at] = _mm512_permutex2var_ps(a, lower, b);
        vectors[at + bit] = _mm512_permutex2var_ps(a, upper, b);
      }
    }
  }
};

struct NarrowBlocks : Avx512 {
  static constexpr int64_t kBlockRows = 8, kBlockVectors = 2, kPackedFloats = 1 << 16;
  static constexpr bool kCopiesStrips = false, kPrefetchesSums = false;
};

struct WideBlocks : Avx512 {
  static constexpr int64_t kBlockRows = 6, kBlockVectors = 4, kPackedFloats = 1 << 17;
  static constexpr bool kCopiesStrips = true, kPrefetchesSums = true;
};

}  // namespace

VectorMatmul avx512_matmul() {
  return __builtin_cpu_supports("avx512f") ? BlockedMatmul<NarrowBlocks>::multiply : nullptr;
}

VectorMatmul wide_avx512_matmul() {
  return __builtin_cpu_supports("avx512f") ? BlockedMatmul<WideBlocks>::multiply : nullptr;
}

VectorAttention avx512_attention() { return avx512_matmul() ? BlockedAttention<NarrowBlocks>::run : nullptr; }

VectorAttention wide_avx512_attention() {
  return avx512_matmul() ? BlockedAttention<WideBlocks>::run : nullptr;
}

}  // namespace cutline::tiles

#else

cutline::tiles::VectorMatmul cutline::tiles::avx512_matmul() { return nullptr; }
cutline::tiles::VectorMatmul cutline::tiles::wide_avx512_matmul() { return nullptr; }
cutline::tiles::VectorAttention cutline::tiles::avx512_attention() { return nullptr; }
cutline::tiles::VectorAttention cutline::tiles::wide_avx512_attention() { return nullptr; }

#endif
