// Vectors of sums, to and from pixels of float32 or uint8, and their transposition.
//
// A sum is a float, or an int32 in Pillow's fixed point.

#pragma once

#include <type_traits>
#include <utility>

#include "vectors.h"

namespace jaxdist {

template <typename Sum>
using Sums = std::conditional_t<std::is_same_v<Sum, float>, Floats, Ints>;

inline Ints LoadBytes(const uint8_t* from) {
#if JAXDIST_AVX2  // GCC would widen them one by one
  return BitCast<Ints>(
      _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
#elif JAXDIST_AVX512
  return BitCast<Ints>(_mm512_maskz_cvtepu8_epi32(kAllLanes, Load<__m128i>(from)));
#else
  return Convert<Ints>(Load<Bytes>(from));
#endif
}

// Stores the lowest byte of each lane.
inline void StoreBytes(uint8_t* to, Ints values) {
#if JAXDIST_AVX2
  const __m256i low = _mm256_shuffle_epi8(BitCast<__m256i>(values), _mm256_set1_epi32(0x0C080400));
  const __m128i both =
      _mm_unpacklo_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
  _mm_storel_epi64(reinterpret_cast<__m128i*>(to), both);
#elif JAXDIST_AVX512
  Store(to, _mm512_maskz_cvtepi32_epi8(kAllLanes, BitCast<__m512i>(values)));
#else
  Store(to, Convert<Bytes>(values));
#endif
}

template <typename Sum, typename Pixel>
inline Sums<Sum> LoadPixels(const Pixel* from) {
  if constexpr (std::is_same_v<Pixel, Sum>) {
    return Load<Sums<Sum>>(from);
  } else {
    return Convert<Sums<Sum>>(LoadBytes(from));
  }
}

// A float is rounded to the nearest byte, at a tie the even one, and NaN becomes 0.
template <typename Pixel, typename Vector>
inline void StorePixels(Pixel* to, Vector values) {
  if constexpr (!std::is_same_v<Pixel, uint8_t>) {
    Store(to, values);
  } else if constexpr (std::is_same_v<Vector, Ints>) {
    StoreBytes(to, values);
  } else {
    const Floats clipped = Min(Max(values, Floats{}), Broadcast<Floats>(255.0f));
    StoreBytes(to, BitCast<Ints>(clipped + 0x1p23f));  // leaves no bits for a fraction
  }
}

// A float that is written past the cache, which spares reading its line first. A vector of them
// must be aligned, and its writer must call `EndStreaming` before another thread reads it.
struct Streamed {
  float value;
};

inline void StorePixels(Streamed* to, Floats values) {
#if JAXDIST_AVX2
  _mm256_stream_ps(&to->value, values);
#elif JAXDIST_AVX512
  _mm512_stream_ps(&to->value, values);
#else
  Store(to, values);
#endif
}

inline void EndStreaming() {
#ifdef __AVX2__
  _mm_sfence();
#endif
}

// Loads and stores of fewer pixels than a vector has lanes.
template <typename Sum, typename Pixel>
Sums<Sum> LoadFewPixels(const Pixel* from, int64_t count) {
  Pixel padded[kLanes] = {};
  std::memcpy(padded, from, count * sizeof(Pixel));
  return LoadPixels<Sum>(padded);
}

template <typename Pixel, typename Vector>
void StoreFewPixels(Pixel* to, Vector values, int64_t count) {
  Pixel padded[kLanes];
  StorePixels(padded, values);
  std::memcpy(to, padded, count * sizeof(Pixel));
}

inline constexpr int kFractionBits = 22;  // of Pillow's weights

// Ends a pass. Pillow rounds and clips to a byte after each.
template <typename Vector>
inline Vector Finish(Vector sums) {
  if constexpr (std::is_same_v<Vector, decltype(sums < sums)>) {  // they are integers
    const Vector rounded = (sums + (1 << (kFractionBits - 1))) >> kFractionBits;
    return Min(Max(rounded, Vector{}), Broadcast<Vector>(255));
  } else {
    return sums;
  }
}

template <typename Pixel, typename Vector, int kVectors>
[[gnu::always_inline]] inline void StoreFinished(Pixel* to, const Vector (&sums)[kVectors]) {
#if JAXDIST_AVX2  // packing four vectors at once clips them too
  if constexpr (std::is_same_v<Pixel, uint8_t> && kVectors % 4 == 0) {
    const auto whole = [&](int v) {
      if constexpr (std::is_same_v<Vector, Ints>) {
        return BitCast<__m256i>(Finish(sums[v]));
      } else {  // NaN becomes the lowest integer
        return _mm256_cvtps_epi32(Min(Broadcast<Floats>(255.0f), sums[v]));
      }
    };
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; v += 4) {
      const __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(whole(v), whole(v + 1)),
                                                _mm256_packs_epi32(whole(v + 2), whole(v + 3)));
      Store(to + v * kLanes,
            _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
    }
    return;
  }
#endif
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) StorePixels(to + v * kLanes, Finish(sums[v]));
}

template <int kSide, typename Vector, int... kLane>
inline void SwapBlocks(Vector& upper, Vector& lower, std::integer_sequence<int, kLane...>) {
  const Vector a = upper, b = lower;
  upper = Shuffle<(kLane & kSide ? kLanes + kLane - kSide : kLane)...>(a, b);
  lower = Shuffle<(kLane & kSide ? kLanes + kLane : kLane + kSide)...>(a, b);
}

// Transposes a square, by swapping ever smaller blocks across their diagonals.
template <int kSide = kLanes / 2, typename Vector>
[[gnu::always_inline]] inline void Transpose(Vector (&rows)[kLanes]) {
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    if (i & kSide) continue;
    SwapBlocks<kSide>(rows[i], rows[i | kSide], EachLane{});
  }
  if constexpr (kSide > 1) Transpose<kSide / 2>(rows);
}

}  // namespace jaxdist
