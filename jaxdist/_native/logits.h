// Passes over one row of float32 logits.

#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "kernel.h"
#include "vectors.h"

namespace jaxdist {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// A pass takes this many vectors at a time, each into a sum of its own, so that none waits.
inline constexpr int kWays = 4;
inline constexpr int kBlock = kWays * kLanes;

// Calls `visit(i, way, vector)` for the vector at each index i. The last ones are padded with -inf
// to a whole block.
template <typename Visit>
[[gnu::always_inline]] inline void ForEachVector(const float* row, int64_t begin, int64_t end,
                                                 Visit visit) {
  int64_t i = begin;
  for (; i + kBlock <= end; i += kBlock) {
#pragma GCC unroll 4
    for (int way = 0; way < kWays; ++way) {
      visit(i + way * kLanes, way, Load<Floats>(row + i + way * kLanes));
    }
  }
  if (i == end) return;
  float rest[kBlock];
  std::fill(std::copy(row + i, row + end, rest), rest + kBlock, -kInfinity);
#pragma GCC unroll 4
  for (int way = 0; way < kWays; ++way) {
    visit(i + way * kLanes, way, Load<Floats>(rest + way * kLanes));
  }
}

// Returns the sum of `term(i, vector)` over a row. Short stretches are added in float32.
template <typename Term>
inline double Sum(const float* row, int64_t size, Term term) {
  constexpr int64_t kStretch = 64 * kBlock;
  double total = 0;
  for (int64_t begin = 0; begin < size; begin += kStretch) {
    Floats sums[kWays] = {};
    ForEachVector(row, begin, std::min(begin + kStretch, size),
                  [&](int64_t i, int way, Floats x) { sums[way] += term(i, x); });
    const Floats sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (int lane = 0; lane < kLanes; ++lane) total += sum[lane];
  }
  return total;
}

// Returns the largest logit, or NaN if there is a NaN.
inline float Peak(const float* row, int64_t size) {
  Floats peaks[kWays];
  std::fill_n(peaks, kWays, Broadcast<Floats>(-kInfinity));
  Ints is_nan{};
  ForEachVector(row, 0, size, [&](int64_t, int way, Floats x) {
    peaks[way] = Max(x, peaks[way]);
    is_nan |= x != x;
  });
  const Floats largest = Max(Max(peaks[0], peaks[1]), Max(peaks[2], peaks[3]));
  float peak = -kInfinity;
  for (int lane = 0; lane < kLanes; ++lane) peak = std::max(peak, largest[lane]);
  return AnyLane(is_nan) ? kNan : peak;
}

// Returns exp(x) for x <= 0: exactly 1 at 0, and 0 where it would not be a normal number.
inline Floats ExpOfNegative(Floats x) {
  constexpr float kRounder = 0x1.8p23f;  // adding it leaves the nearest integer in the last bits
  const Floats shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
  const Floats r = (x - n * 0.693359375f) + n * 2.12194440e-4f;  // x - n log 2, in two parts
  Floats series = r * (1.f / 720) + 1.f / 120;
  for (const float coefficient : {1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f}) {
    series = series * r + coefficient;
  }
  using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
  const auto scaled = BitCast<Floats>(BitCast<Words>(series) + (BitCast<Words>(shifted) << 23));
  return x >= -87.f ? scaled : Floats{};
}

// Calls `task(first, last)` for ranges of rows that are long enough to be worth a thread. Long rows
// come in ranges too, so that one can be prefetched during the one before.
template <typename Task>
ffi::Error ForRangesOfRows(ffi::ThreadPool& pool, int64_t rows, int64_t row_size,
                           const Task& task) {
  const int64_t per_task =
      std::max(CeilDivide(1 << 14, std::max<int64_t>(row_size, 1)), rows / TasksWanted(pool));
  return ParallelFor(pool, CeilDivide(rows, per_task),
                     [&](int64_t i) { task(i * per_task, std::min((i + 1) * per_task, rows)); });
}

}  // namespace jaxdist
