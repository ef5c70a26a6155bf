#include "runtime/cpu/vector_attention.h"
#include "runtime/cpu/vector_matmul.h"

#ifdef __x86_64__
#include <immintrin.h>

#define CUTLINE_VECTORS gnu::target("avx2,fma")
#include "runtime/cpu/blocked_attention.h"

namespace cutline::tiles {
namespace {

struct Avx2 {
  using Vector = __m256;
  // A count of lanes. Masked stores are slow on AMD's processors, so whole vectors do without.
  using Mask = int64_t;
  static constexpr int64_t kLanes = 8, kBlockRows = 6, kBlockVectors = 2, kPackedFloats = 1 << 16;
  static constexpr bool kCopiesStrips = true, kPrefetchesSums = false;

  static Mask first_lanes(int64_t count) { return count; }

  [[CUTLINE_VECTORS]] static __m256i bits_of(Mask lanes) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(lanes)),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }
  [[CUTLINE_VECTORS]] static Vector load(const float* from, Mask lanes) {
    return lanes >= kLanes ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, bits_of(lanes));
  }
  [[CUTLINE_VECTORS]] static void store(float* to, Vector value, Mask lanes = kLanes) {
    lanes >= kLanes ? _mm256_storeu_ps(to, value) : _mm256_maskstore_ps(to, bits_of(lanes), value);
  }
  [[CUTLINE_VECTORS]] static Vector multiply_add(float factor, const float* packed, Vector sum) {
    return _mm256_fmadd_ps(_mm256_set1_ps(factor), _mm256_load_ps(packed), sum);
  }

  [[CUTLINE_VECTORS]] static Vector multiply_add(Vector a, Vector b, Vector sum) {
    return _mm256_fmadd_ps(a, b, sum);
  }

  [[CUTLINE_VECTORS, gnu::always_inline]] static void transpose(Vector (&vectors)[kLanes]) {
    Vector pairs[kLanes], fours[kLanes];
    for (int at = 0; at < kLanes; at += 2) {
      pairs[at] = _mm256_unpacklo_ps(vectors[at], vectors[at + 1]);
      pairs[at + 1] = _mm256_unpackhi_ps(vectors[at], vectors[at + 1]);
    }
    for (int at = 0; at < kLanes; at += 2) {
      const int first = at / 4 * 4 + at / 2 % 2;
      fours[at] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], _MM_SHUFFLE(1, 0, 1, 0));
      fours[at + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], _MM_SHUFFLE(3, 2, 3, 2));
    }
    for (int at = 0; at < 4; ++at) {
      vectors[at] = _mm256_permute2f128_ps(fours[at], fours[at + 4], 0x20);
      vectors[at + 4] = _mm256_permute2f128_ps(fours[at], fours[at + 4], 0x31);
    }
  }
};

}  // namespace

VectorMatmul avx2_matmul() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? BlockedMatmul<Avx2>::multiply
                                                                         : nullptr;
}

VectorAttention avx2_attention() { return avx2_matmul() ? BlockedAttention<Avx2>::run : nullptr; }

}  // namespace cutline::tiles

#else

cutline::tiles::VectorMatmul cutline::tiles::avx2_matmul() { return nullptr; }
cutline::tiles::VectorAttention cutline::tiles::avx2_attention() { return nullptr; }

#endif
