// Vectors as wide as the instruction set that this copy of the source is compiled for.
//
// They are GCC's and Clang's vector extensions: operators work lane by lane, a comparison gives
// Ints of 0 or -1, and `mask ? a : b` selects.

#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
#endif

// A few operations are spelled out for x86, where the compiler would choose slow instructions.
#if defined(__AVX2__) && JAXDIST_LANES == 8
#define JAXDIST_AVX2 1
#elif defined(__AVX512F__) && JAXDIST_LANES == 16
#define JAXDIST_AVX512 1
#endif

namespace jaxdist {

inline constexpr int kLanes = JAXDIST_LANES;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Bytes = uint8_t __attribute__((vector_size(kLanes)));
using Floats4 = float __attribute__((vector_size(16)));  // such as the channels of one pixel
using Ints4 = int32_t __attribute__((vector_size(16)));

// Loads and stores need no alignment, and touch the whole vector's width.
template <typename Vector, typename T>
inline Vector Load(const T* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <typename Vector, typename T>
inline void Store(T* to, Vector vector) {
  std::memcpy(to, &vector, sizeof vector);
}

// Asks for the cache line of `data[i]`. It reads nothing, so `i` may lie past the end. A CPU drops
// such requests when they come in a burst: make them one at a time, between other work.
template <typename T>
[[gnu::always_inline]] inline void Prefetch(const T* data, int64_t i) {
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(data) + i * sizeof(T)));
}

template <typename Vector, typename T>
inline Vector Broadcast(T value) {
  return value - Vector{};  // not `+`, which would lose the sign of -0.0 and so cost an addition
}

// Converts lane by lane, as `static_cast` does. A float must fit the integer that it becomes.
template <typename To, typename From>
inline To Convert(From vector) {
  return __builtin_convertvector(vector, To);
}

template <typename To, typename From>
inline To BitCast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  return Load<To>(&value);
}

// These give `b` where either is NaN.
template <typename Vector>
inline Vector Min(Vector a, Vector b) {
  return a < b ? a : b;
}

template <typename Vector>
inline Vector Max(Vector a, Vector b) {
  return a > b ? a : b;
}

#if JAXDIST_AVX2  // with a constant, GCC would compare and select
inline Floats Min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
inline Floats Max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
#elif JAXDIST_AVX512
constexpr __mmask16 kAllLanes = 0xFFFF;  // without a mask, GCC 12 warns about its own header
inline Floats Min(Floats a, Floats b) { return _mm512_maskz_min_ps(kAllLanes, a, b); }
inline Floats Max(Floats a, Floats b) { return _mm512_maskz_max_ps(kAllLanes, a, b); }
#endif

inline Floats Abs(Floats x) { return BitCast<Floats>(BitCast<Ints>(x) & 0x7fffffff); }

inline bool AnyLane(Ints mask) {
#if JAXDIST_AVX2
  return _mm256_movemask_ps(BitCast<__m256>(mask));
#elif JAXDIST_AVX512
  return _mm512_movepi32_mask(BitCast<__m512i>(mask));
#else
  uint64_t words[kLanes / 2], any = 0;
  Store(words, mask);
  for (const uint64_t word : words) any |= word;
  return any;
#endif
}

// Returns these lanes of `a` followed by `b`.
template <int... kIndices, typename Vector>
inline Vector Shuffle(Vector a, Vector b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kIndices...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){kIndices...});
#endif
}

using EachLane = std::make_integer_sequence<int, kLanes>;

struct EvenAndOdd {
  Floats even, odd;
};

template <int... kLane>
inline EvenAndOdd UnzipByLanes(Floats a, Floats b, std::integer_sequence<int, kLane...>) {
  return {Shuffle<2 * kLane...>(a, b), Shuffle<(2 * kLane + 1)...>(a, b)};
}

// Splits the pairs in `a` followed by `b` into their first and their second members.
inline EvenAndOdd Unzip(Floats a, Floats b) {
#if JAXDIST_AVX2  // GCC would move single lanes between the halves, which is slow
  const Floats low = _mm256_permute2f128_ps(a, b, 0x20), high = _mm256_permute2f128_ps(a, b, 0x31);
  return {_mm256_shuffle_ps(low, high, 0x88), _mm256_shuffle_ps(low, high, 0xDD)};
#else
  return UnzipByLanes(a, b, EachLane{});
#endif
}

}  // namespace jaxdist
