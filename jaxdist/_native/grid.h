// What the kernels of linear and of cubic grid sampling share.

#pragma once

#include "grid_taps.h"
#include "kernel.h"

namespace jaxdist {

using Input = ffi::Buffer<ffi::F32>;
using Output = ffi::ResultBuffer<ffi::F32>;

inline constexpr int64_t kValuesInATask = 1 << 16;

// Returns the dot product of a pixel and a point's cotangent over the channels. NaN and infinities
// count as 0 in a pixel that has no weight or a cotangent of zero, and in the cotangent of a point
// that reads no pixel.
inline float MaskedDot(const float* pixel, bool pixel_has_weight, const float* cotangent,
                       bool point_has_weight, int channels) {
  float sum = 0;
  for (int c = 0; c < channels; ++c) {
    if (cotangent[c] == 0) continue;
    sum += (pixel_has_weight || std::isfinite(pixel[c]) ? pixel[c] : 0) *
           (point_has_weight || std::isfinite(cotangent[c]) ? cotangent[c] : 0);
  }
  return sum;
}

// Writes the gradient of a point that has no position: NaN, unless its sample goes unused.
inline void MarkIfUsed(const float* cotangent, int channels, float* gradient) {
  const bool is_used = std::any_of(cotangent, cotangent + channels, [](float c) { return c != 0; });
  gradient[0] = gradient[1] = is_used ? NAN : 0;
}

inline Sampling SamplingOf(Dimensions image, int32_t padding, bool align_corners, bool normalized) {
  const auto size = [&](int axis) { return static_cast<int32_t>(FromEnd(image, axis)); };
  return {size(-3), size(-2), size(-1), Padding{padding}, align_corners, normalized};
}

// Calls `task(element, begin, end)` in parallel, for ranges of the points of a result, (..., N, _).
template <typename Task>
ffi::Error ForRangesOfPoints(ffi::ThreadPool& pool, Dimensions result, int channels,
                             const Task& task) {
  const int64_t points = FromEnd(result, -2);
  const int64_t in_a_task = kRun * CeilDivide(kValuesInATask / kRun, channels + int64_t{2});
  const int64_t tasks_each = CeilDivide(points, in_a_task);
  return ParallelFor(pool, BatchSize(result, 2) * tasks_each, [&](int64_t i) {
    const int64_t begin = i % tasks_each * in_a_task;
    task(i / tasks_each, begin, std::min(begin + in_a_task, points));
  });
}

template <typename Binding>
auto WithResultAndOptions(Binding binding) {
  return std::move(binding)
      .template Ret<Input>()
      .template Attr<int32_t>("padding")
      .template Attr<bool>("align_corners")
      .template Attr<bool>("normalized");
}

}  // namespace jaxdist
