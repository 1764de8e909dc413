// From points to the four pixels that each reads, as jaxdist/_warp/taps.py defines it.

#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "vectors.h"

namespace jaxdist {

enum class Padding : int32_t { kZeros, kBorder, kReflection };

// How an image of (height, width, channels) is sampled. Its elements can be counted in an int32,
// and its sides in a float.
struct Sampling {
  int32_t height, width, channels;
  Padding padding;
  bool align_corners, normalized;

  int64_t ImageSize() const { return int64_t{height} * width * channels; }
};

// The pixel at or before a position, and the next one.
struct AxisTaps {
  Ints pixel[2];  // always inside the image
  Floats weight[2], slope[2];
  Ints is_nan;
};

inline Floats Remainder(Floats x, float period) {
  for (int lane = 0; lane < kLanes; ++lane) {
    if (std::abs(x[lane]) >= period) x[lane] = std::fmod(x[lane], period);
  }
  return x;
}

[[gnu::always_inline]] inline AxisTaps TapsOnAxis(Floats x, int32_t size, const Sampling& how) {
  const float n = size;
  const Floats zero{}, last = Broadcast<Floats>(n - 1);
  Floats rate = zero + 1;  // of the position, in the coordinate
  if (how.normalized) {
    if (how.padding == Padding::kReflection) x = Remainder(x, 4);
    rate = Broadcast<Floats>((how.align_corners ? n - 1 : n) / 2);
    if (size == 1 && how.align_corners) x = x == x ? zero : x;  // not infinity times a rate of 0
    x = (x + 1) * rate - (how.align_corners ? 0.0f : 0.5f);
  }
  if (how.padding == Padding::kReflection) {
    const float low = how.align_corners ? 0 : -1, high = 2 * (n - 1) - low;  // twice the mirrors
    x = Remainder(x, std::max(high - low, 1.0f));
    const Ints below = 2 * x < low;
    x = below ? low - x : x;
    const Ints above = 2 * x > high;
    x = above ? high - x : x;
    rate = below != above ? -rate : rate;
  }
  AxisTaps taps;
  taps.is_nan = x != x;
  if (how.padding != Padding::kZeros) {
    rate = (x > 0) & (x < last) ? rate : zero;
    x = Min(last, Max(zero, x));
  }
  x = Min(Max(x, zero - 2), last + 2);  // NaN becomes -2, where neither pixel has any weight
  Ints before = Convert<Ints>(x);
  before += Convert<Floats>(before) > x;  // true is -1
  const Floats fraction = x - Convert<Floats>(before);
  for (int k : {0, 1}) {
    taps.pixel[k] = Min(Max(before + k, Ints{}), Broadcast<Ints>(size - 1));
    const Ints inside = taps.pixel[k] == before + k;
    taps.weight[k] = inside ? (k ? fraction : 1 - fraction) : zero;
    taps.slope[k] = inside ? (k ? rate : -rate) : zero;
  }
  return taps;
}

// The corners of a run of points, by rows. The tables are filled up to a whole vector.
template <bool kWithSlopes>
struct Corners {
  static constexpr int kMostPoints = 128;

  alignas(64) int32_t offset[4][kMostPoints];  // of the pixel's first channel in the image
  alignas(64) float weight[4][kMostPoints];
  alignas(64) float slope[kWithSlopes ? 2 : 1][4][kMostPoints];  // of the weight, in x and in y
  alignas(64) float nan_or_zero[kMostPoints];

  Corners(const float* points, int count, const Sampling how) {
    alignas(64) float xs[kMostPoints], ys[kMostPoints];
    for (int i = 0; i < count; ++i) xs[i] = points[2 * i], ys[i] = points[2 * i + 1];
    for (int i = count; i % kLanes; ++i) xs[i] = ys[i] = 0;
    for (int i = 0; i < count; i += kLanes) {
      const AxisTaps x = TapsOnAxis(Load<Floats>(xs + i), how.width, how);
      const AxisTaps y = TapsOnAxis(Load<Floats>(ys + i), how.height, how);
      Store(nan_or_zero + i, x.is_nan | y.is_nan ? Broadcast<Floats>(NAN) : Floats{});
      for (int corner = 0; corner < 4; ++corner) {
        const int row = corner / 2, column = corner % 2;
        Store(offset[corner] + i,
              y.pixel[row] * (how.width * how.channels) + x.pixel[column] * how.channels);
        Store(weight[corner] + i, y.weight[row] * x.weight[column]);
        if constexpr (kWithSlopes) {
          Store(slope[0][corner] + i, y.weight[row] * x.slope[column]);
          Store(slope[1][corner] + i, y.slope[row] * x.weight[column]);
        }
      }
    }
  }

  // A rotated grid crosses the rows, which the CPU's own prefetcher does not follow.
  void Prefetch(const float* image, int count, const Sampling& how) const {
    constexpr int64_t kStaysInCache = 1 << 15;
    for (int i = 0; how.ImageSize() > kStaysInCache && i < count; ++i) {
      __builtin_prefetch(image + offset[0][i]);
      __builtin_prefetch(image + offset[3][i]);
    }
  }
};

}  // namespace jaxdist
