// From points to the four pixels that each reads, as jaxdist/_image/warp/taps.py defines it.

#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "channels.h"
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

  bool HasPosition(float coordinate) const {
    return padding == Padding::kReflection ? std::isfinite(coordinate) : !std::isnan(coordinate);
  }

  // Returns how far a corner of a block lies from the first. An axis of one pixel repeats it.
  int64_t CornerOffset(int corner) const {
    return (corner / 2 && height > 1 ? width * channels : 0) +
           (corner % 2 && width > 1 ? channels : 0);
  }
};

// A NaN coordinate gives a NaN sample, but takes no part in the gradients' sums.
enum class NanWeight { kNan, kZero };

inline constexpr int kRun = 256;  // the most points whose tables are worked out at once

inline Floats Remainder(Floats x, float period) {
  if (!AnyLane(Abs(x) >= period)) return x;
  for (int lane = 0; lane < kLanes; ++lane) {
    if (std::abs(x[lane]) >= period) x[lane] = std::fmod(x[lane], period);
  }
  return x;
}

// One axis of a run of points. Each point reads at most the pixels `first` and `first + 1`. Each
// step is a loop of its own: a CPU overlaps the trips of a short loop.
template <NanWeight kNanWeight, bool kWithSlopes>
struct Axis {
  Ints first[kRun / kLanes];
  Floats position[kRun / kLanes];  // the coordinates, until `Locate` counts them from `first`
  Floats rate[kRun / kLanes];      // the derivative of the position in the coordinate
  bool has_two_pixels;

  void Locate(int vectors, int32_t size, const Sampling how) {
    const float n = size, scale = how.normalized ? (how.align_corners ? n - 1 : n) / 2 : 1;
    const Floats zero{}, last = Broadcast<Floats>(n - 1), last_first = Max(last - 1, zero);
    const auto for_each = [&](auto step) {
      for (int v = 0; v < vectors; ++v) step(position[v], v);
    };
    has_two_pixels = size > 1;
    if (kWithSlopes) std::fill_n(rate, vectors, Broadcast<Floats>(scale));
    if (how.normalized) {
      if (how.padding == Padding::kReflection)
        for_each([](Floats& x, int) { x = Remainder(x, 4); });
      if (scale == 0) for_each([=](Floats& x, int) { x = x == x ? zero : x; });  // even infinity
      const float shift = how.align_corners ? 0 : 0.5f;
      for_each([=](Floats& x, int) { x = (x + 1) * scale - shift; });
    }
    if (how.padding == Padding::kReflection) {
      const float low = how.align_corners ? 0 : -1, high = 2 * (n - 1) - low;  // twice the mirrors
      for_each([&](Floats& x, int v) {
        x = Remainder(x, std::max(high - low, 1.0f));
        const Ints below = 2 * x < low;
        x = below ? low - x : x;
        const Ints above = 2 * x > high;
        x = above ? high - x : x;
        if (kWithSlopes) rate[v] = below != above ? -rate[v] : rate[v];
      });
    }
    if (how.padding != Padding::kZeros) {
      for_each([&](Floats& x, int v) {
        if (kWithSlopes) rate[v] = ((x > 0) & (x < last)) ? rate[v] : zero;
        x = Min(last, Max(zero, x));
      });
    }
    for_each([&](Floats& x, int v) {
      const Ints pixel = Convert<Ints>(Min(Max(x, zero), last_first));  // NaN becomes 0
      x -= Convert<Floats>(pixel);
      first[v] = pixel;
    });
  }

  Floats Weight(int v, int pixel) const {
    if (pixel == 1 && !has_two_pixels) return Floats{};
    const Floats t = position[v], tent = pixel == 0 ? 1 - Abs(t) : Min(t, 2 - t);
    return kNanWeight == NanWeight::kNan ? Max(Floats{}, tent) : Max(tent, Floats{});
  }

  Floats Slope(int v, int pixel) const {
    if (pixel == 1 && !has_two_pixels) return Floats{};
    const Floats t = position[v], centre = Broadcast<Floats>(static_cast<float>(pixel));
    return ((t >= centre - 1) & (t < centre + 1)) ? (t < centre ? rate[v] : -rate[v]) : Floats{};
  }
};

// For each of a run of points, a block of 2 × 2 pixels that lies inside the image, and the weights
// of its corners, by rows. The tables are filled up to a whole vector.
template <NanWeight kNanWeight, bool kWithSlopes = false>
struct Blocks {
  alignas(64) int32_t offset[kRun] = {};  // of the first corner's first channel in the image
  alignas(64) float weight[4][kRun];
  alignas(64) float slope[kWithSlopes ? 2 : 1][4][kRun];  // of the weight, in x and in y
  int64_t corner_offset[4];
  int count;

  void Fill(const float* points, int points_in_run, const Sampling how) {
    count = points_in_run;
    for (int k = 0; k < 4; ++k) corner_offset[k] = how.CornerOffset(k);
    const int vectors = (count + kLanes - 1) / kLanes;
    float padded[2 * kRun];
    if (count % kLanes) {
      std::fill(std::copy_n(points, 2 * count, padded), padded + 2 * kLanes * vectors, 0.0f);
      points = padded;
    }
    Axis<kNanWeight, kWithSlopes> x, y;
    for (int v = 0; v < vectors; ++v, points += 2 * kLanes) {
      const auto [xs, ys] = Unzip(Load<Floats>(points), Load<Floats>(points + kLanes));
      x.position[v] = xs;
      y.position[v] = ys;
    }
    x.Locate(vectors, how.width, how);
    y.Locate(vectors, how.height, how);
    for (int v = 0, i = 0; v < vectors; ++v, i += kLanes) {
      const Floats across[] = {x.Weight(v, 0), x.Weight(v, 1)};
      const Floats down[] = {y.Weight(v, 0), y.Weight(v, 1)};
      Store(offset + i, y.first[v] * (how.width * how.channels) + x.first[v] * how.channels);
      for (int corner = 0; corner < 4; ++corner) {
        const int row = corner / 2, column = corner % 2;
        Store(weight[corner] + i, down[row] * across[column]);
        if constexpr (kWithSlopes) {
          Store(slope[0][corner] + i, down[row] * x.Slope(v, column));
          Store(slope[1][corner] + i, y.Slope(v, row) * across[column]);
        }
      }
    }
  }
};

// Brings into the cache, while one run is worked on, what the next will need. A rotated grid
// crosses the rows, which the CPU's own prefetcher does not follow. GCC drops a call that does
// nothing but prefetch, unless it is inlined.
struct NextRun {
  const float* image;
  const int32_t* offset;  // of the next run's blocks
  int64_t block_end;      // from a block's first value to its last
  const float* points;    // of the run after the next, whose tables are filled then
  const float* values;    // the next run's samples, or their cotangents
  bool image_is_large;

  [[gnu::always_inline]] void PrefetchPixels(int i) const {
    Prefetch(image, offset[i]);
    Prefetch(image, offset[i] + block_end);
  }

  [[gnu::always_inline]] void PrefetchPoint(int i, int channels) const {
    if (image_is_large) PrefetchPixels(i);
    if (channels <= 4 && i % 4) return;  // four such points share a cache line
    Prefetch(points, 2 * i);
    Prefetch(values, int64_t{i} * channels);
  }

  // The same for a vector of points with one channel, where a request costs as much as a sample.
  [[gnu::always_inline]] void PrefetchVector(int i) const {
    PrefetchPoint(i, 1);
    for (int lane = 1; image_is_large && lane < kLanes; ++lane) PrefetchPixels(i + lane);
  }
};

// Calls `fn(first, blocks, next_run, channels)` for runs of the points from `begin` to `end`.
template <typename Tables, typename Function>
void ForEachRun(const float* image, const float* points, const float* values, int64_t begin,
                int64_t end, const Sampling& how, const Function& fn) {
  constexpr int64_t kStaysInCache = 1 << 15;  // values of an image
  const auto fill = [&](Tables& tables, int64_t first) {
    if (first < end) tables.Fill(points + 2 * first, std::min<int64_t>(kRun, end - first), how);
  };
  Tables both[2], *current = both, *next = both + 1;
  fill(*current, begin);
  for (int64_t first = begin; first < end; first += kRun, std::swap(current, next)) {
    fill(*next, first + kRun);
    const NextRun ahead{image,
                        next->offset,
                        how.CornerOffset(3) + how.channels - 1,
                        points + 2 * std::min(first + 2 * kRun, end),
                        values + how.channels * std::min(first + kRun, end),
                        how.ImageSize() > kStaysInCache};
    WithChannels(how.channels, [&](auto channels) { fn(first, *current, ahead, channels); });
  }
}

}  // namespace jaxdist
