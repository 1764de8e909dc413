// The channels of one pixel as vectors, whatever their number.

#pragma once

#include <type_traits>

#include "vectors.h"

namespace jaxdist {

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

// Calls `fn` with the number of channels, as a constant if they are few.
template <typename Function>
void WithChannels(int channels, const Function& fn) {
  if (channels == 1) return fn(Constant<1>{});
  if (channels == 2) return fn(Constant<2>{});
  if (channels == 3) return fn(Constant<3>{});
  if (channels == 4) return fn(Constant<4>{});
  fn(channels);
}

// Calls `fn(width, first)` for groups of channels that each fit a vector.
template <typename Function>
[[gnu::always_inline]] inline void ForEachGroup(int channels, const Function& fn) {
  int first = 0;
  for (; first + kLanes <= channels; first += kLanes) fn(Constant<kLanes>{}, first);
  for (; first + 4 <= channels; first += 4) fn(Constant<4>{}, first);
  if (channels - first == 3) fn(Constant<3>{}, first);
  if (channels - first == 2) fn(Constant<2>{}, first);
  if (channels - first == 1) fn(Constant<1>{}, first);
}

using Doubles2 = double __attribute__((vector_size(16)));

// These touch exactly `kWidth` floats.
template <int kWidth>
inline auto LoadGroup(Constant<kWidth>, const float* from) {
  if constexpr (kWidth >= 4) {
    return Load<std::conditional_t<kWidth == 4, Floats4, Floats>>(from);
  } else if constexpr (kWidth == 1) {
    return *from;
  } else {
    auto group = BitCast<Floats4>(Doubles2{Load<double>(from), 0});
    if constexpr (kWidth == 3) group[2] = from[2];
    return group;
  }
}

template <int kWidth, typename Group>
inline void StoreGroup(Constant<kWidth>, float* to, Group group) {
  if constexpr (kWidth == 2 || kWidth == 3) {
    Store(to, BitCast<Doubles2>(group)[0]);
    if constexpr (kWidth == 3) to[2] = group[2];
  } else {
    Store(to, group);
  }
}

}  // namespace jaxdist
