// Vectors as wide as the instruction set that this copy of the source is compiled for.
//
// They are GCC's and Clang's vector extensions: operators work lane by lane, a comparison gives
// Ints of 0 or -1, and `mask ? a : b` selects.

#pragma once

#include <cstdint>
#include <cstring>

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

}  // namespace jaxdist
