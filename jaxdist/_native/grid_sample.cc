// Linear sampling of images, (H, W, C), at points, (N, 2), and its gradients in both.
//
// The taps of a run of points are worked out a vector at a time. Their pixels are then read a point
// at a time, with the channels as the vector. Nothing but those offsets indexes an image.

#include <cfloat>
#include <type_traits>
#include <utility>

#include "grid_taps.h"
#include "kernel.h"
#include "vectors.h"

namespace jaxdist {
namespace {

using Input = ffi::Buffer<ffi::F32>;
using Output = ffi::ResultBuffer<ffi::F32>;
template <int kValue>
using Constant = std::integral_constant<int, kValue>;

constexpr int kRun = Corners<false>::kMostPoints;
constexpr int64_t kValuesInATask = 1 << 15;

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

// These touch exactly `kWidth` floats.
template <int kWidth>
inline auto LoadGroup(Constant<kWidth>, const float* from) {
  if constexpr (kWidth >= 4) {
    return Load<std::conditional_t<kWidth == 4, Floats4, Floats>>(from);
  } else if constexpr (kWidth == 1) {
    return *from;
  } else {
    using Doubles2 = double __attribute__((vector_size(16)));
    auto group = BitCast<Floats4>(Doubles2{Load<double>(from), 0});
    if constexpr (kWidth == 3) group[2] = from[2];
    return group;
  }
}

template <int kWidth, typename Group>
inline void StoreGroup(Constant<kWidth>, float* to, Group group) {
  if constexpr (kWidth == 2 || kWidth == 3) {
    using Doubles2 = double __attribute__((vector_size(16)));
    Store(to, BitCast<Doubles2>(group)[0]);
    if constexpr (kWidth == 3) to[2] = group[2];
  } else {
    Store(to, group);
  }
}

// The mask hides NaN and infinity under a weight of zero. It is used only where there are any.
template <bool kMasked, typename Group>
inline Group Product(Group weight, Group value) {
  return kMasked ? (weight == 0 ? Group{} : weight * value) : weight * value;
}

bool AllFinite(const float* values, int64_t count) {
  int32_t any_not = 0;
  for (int64_t i = 0; i < count; ++i) any_not |= !(std::abs(values[i]) <= FLT_MAX);
  return !any_not;
}

template <size_t... kLane>
inline Floats Gather(const float* image, const int32_t* offsets, std::index_sequence<kLane...>) {
  return Floats{image[offsets[kLane]]...};
}

inline Floats Gather(const float* image, const int32_t* offsets) {
  return Gather(image, offsets, std::make_index_sequence<kLanes>{});
}

// One point's entries of the tables. As a copy they stay in registers while pixels are stored.
struct Point {
  int64_t offset[4];
  float weight[4], nan_or_zero;

  template <typename Tables>
  Point(const Tables& at, int i) : nan_or_zero(at.nan_or_zero[i]) {
    for (int k = 0; k < 4; ++k) offset[k] = at.offset[k][i], weight[k] = at.weight[k][i];
  }
};

template <bool kMasked, typename Channels>
[[gnu::noinline]] void SampleRun(const float* image, const Corners<false>& at, int count,
                                 Channels channels, float* __restrict result) {
  int i = 0;
  for (; channels == 1 && i + kLanes <= count; i += kLanes) {  // here the points are the vector
    Floats sum = Load<Floats>(at.nan_or_zero + i);
    for (int k = 0; k < 4; ++k) {
      sum += Product<kMasked>(Load<Floats>(at.weight[k] + i), Gather(image, at.offset[k] + i));
    }
    Store(result + i, sum);
  }
  for (; i < count; ++i) {
    const Point point(at, i);
    ForEachGroup(channels, [&](auto width, int first) {
      using Group = decltype(LoadGroup(width, image));
      Group sum = Broadcast<Group>(point.nan_or_zero);
      for (int k = 0; k < 4; ++k) {
        const Group pixel = LoadGroup(width, image + point.offset[k] + first);
        sum += Product<kMasked>(Broadcast<Group>(point.weight[k]), pixel);
      }
      StoreGroup(width, result + int64_t{i} * channels + first, sum);
    });
  }
}

// Restores what arithmetic loses at whole indices: the sign of zero, and subnormal numbers.
template <typename Channels>
void CopyWholePixels(const float* image, const Corners<false>& at, int count, Channels channels,
                     float* result) {
  for (int i = 0; i < count; ++i) {
    if (at.weight[0][i] == 1 && at.weight[1][i] == 0 && at.weight[2][i] == 0) {
      std::memcpy(result + int64_t{i} * channels, image + at.offset[0][i], 4 * size_t(channels));
    }
  }
}

template <bool kMasked, typename Channels>
[[gnu::noinline]] void SplatRun(const float* values, const Corners<false>& at, int count,
                                Channels channels, float* image) {
  for (int i = 0; i < count; ++i) {
    const Point point(at, i);
    ForEachGroup(channels, [&](auto width, int first) {
      auto value = LoadGroup(width, values + int64_t{i} * channels + first);
      for (int k = 0; k < 4; ++k) {
        float* pixel = image + point.offset[k] + first;
        const auto term = Product<kMasked>(Broadcast<decltype(value)>(point.weight[k]), value);
        StoreGroup(width, pixel, LoadGroup(width, pixel) + term);
      }
    });
  }
}

// Returns the dot product of the cotangent with each of a point's four pixels.
template <typename Channels>
inline Floats4 Dots(const float* image, const Point& point, const float* cotangent,
                    Channels channels) {
  Floats4 sums[4] = {};
  ForEachGroup(channels, [&](auto width, int first) {
    for (int k = 0; k < 4; ++k) {
      const auto terms =
          LoadGroup(width, image + point.offset[k] + first) * LoadGroup(width, cotangent + first);
      if constexpr (width == 1) {
        sums[k][0] += terms;
      } else {
        for (int lane = 0; lane < width; lane += 4) {
          sums[k] += Floats4{terms[lane], terms[lane + 1], terms[lane + 2], terms[lane + 3]};
        }
      }
    }
  });
  const auto add_pairs = [](Floats4 a, Floats4 b) {
    return Floats4{a[0], a[2], b[0], b[2]} + Floats4{a[1], a[3], b[1], b[3]};
  };
  return add_pairs(add_pairs(sums[0], sums[1]), add_pairs(sums[2], sums[3]));
}

// Returns one of those, without the NaN and infinities of a pixel or of a whole point that has no
// weight.
float MaskedDot(const float* pixel, bool pixel_has_weight, const float* cotangent,
                bool point_has_weight, int channels) {
  float sum = 0;
  for (int c = 0; c < channels; ++c) {
    sum += (pixel_has_weight || std::isfinite(pixel[c]) ? pixel[c] : 0) *
           (point_has_weight || std::isfinite(cotangent[c]) ? cotangent[c] : 0);
  }
  return sum;
}

template <typename Channels>
[[gnu::noinline]] void PointsGradientRun(const float* cotangent, const float* image,
                                         const Corners<true>& at, int count, Channels channels,
                                         float* __restrict result) {
  float dots[4][kRun];
  int done = 0;
  for (; channels == 1 && done + kLanes <= count; done += kLanes) {
    for (int k = 0; k < 4; ++k) {
      Store(dots[k] + done, Gather(image, at.offset[k] + done) * Load<Floats>(cotangent + done));
    }
  }
  for (int i = done; i < count; ++i) {
    const Floats4 four = Dots(image, Point(at, i), cotangent + int64_t{i} * channels, channels);
    for (int k = 0; k < 4; ++k) dots[k][i] = four[k];
  }
  const auto weigh_dots = [&](int i) {
    for (int axis : {0, 1}) {
      float sum = 0;
      for (int k = 0; k < 4; ++k) sum += at.slope[axis][k][i] * dots[k][i];
      result[2 * i + axis] = sum;
    }
  };
  for (int i = 0; i < count; ++i) weigh_dots(i);
  if (AllFinite(result, 2 * count)) return;
  for (int i = 0; i < count; ++i) {
    if (std::isfinite(result[2 * i])) continue;  // then all four dots are finite
    const float weight = at.weight[0][i] + at.weight[1][i] + at.weight[2][i] + at.weight[3][i];
    for (int k = 0; k < 4; ++k) {
      dots[k][i] = MaskedDot(image + at.offset[k][i], at.weight[k][i] != 0,
                             cotangent + int64_t{i} * channels, weight != 0, channels);
    }
    weigh_dots(i);
  }
}

Sampling SamplingOf(Dimensions image, int32_t padding, bool align_corners, bool normalized) {
  const auto size = [&](int axis) { return static_cast<int32_t>(FromEnd(image, axis)); };
  return {size(-3), size(-2), size(-1), Padding{padding}, align_corners, normalized};
}

// Returns an argument's part for this element of the result's batch. A part has `rank` axes.
const float* PartOf(Input& argument, int rank, Dimensions result, int64_t element) {
  const Dimensions shape = argument.dimensions();
  int64_t size = 1;
  for (int axis = -rank; axis < 0; ++axis) size *= FromEnd(shape, axis);
  return argument.typed_data() + BatchIndex(element, result, shape, shape.size() - rank) * size;
}

// Calls `fn(element, first, count)` in parallel, for runs of the points of a result, (..., N, _).
template <typename Function>
ffi::Error ForEachRun(ffi::ThreadPool& pool, Dimensions result, int channels, const Function& fn) {
  const int64_t points = FromEnd(result, -2);
  const int64_t in_a_task = kRun * CeilDivide(kValuesInATask / kRun, channels + 2);
  const int64_t tasks_each = CeilDivide(points, in_a_task);
  return ParallelFor(pool, BatchSize(result, 2) * tasks_each, [&](int64_t task) {
    const int64_t begin = task % tasks_each * in_a_task, end = std::min(begin + in_a_task, points);
    for (int64_t first = begin; first < end; first += kRun) {
      fn(task / tasks_each, first, static_cast<int>(std::min<int64_t>(kRun, end - first)));
    }
  });
}

ffi::Error Sample(ffi::ThreadPool pool, Input images, Input points, Output result, int32_t padding,
                  bool align_corners, bool normalized) {
  const Sampling how = SamplingOf(images.dimensions(), padding, align_corners, normalized);
  const Dimensions shape = result->dimensions();
  PreferHugePages(result->typed_data(), result->size_bytes());
  return ForEachRun(pool, shape, how.channels, [&](int64_t element, int64_t first, int count) {
    const Corners<false> at(PartOf(points, 2, shape, element) + 2 * first, count, how);
    const float* image = PartOf(images, 3, shape, element);
    at.Prefetch(image, count, how);
    float* to = result->typed_data() + (element * FromEnd(shape, -2) + first) * how.channels;
    WithChannels(how.channels, [&](auto channels) {
      SampleRun<false>(image, at, count, channels, to);
      if (!AllFinite(to, int64_t{count} * channels))
        SampleRun<true>(image, at, count, channels, to);
      if (!normalized) CopyWholePixels(image, at, count, channels, to);
    });
  });
}

// One task fills one image, so its sums have the order of the points whatever the threads.
ffi::Error Splat(ffi::ThreadPool pool, Input values, Input points, Output result, int32_t padding,
                 bool align_corners, bool normalized) {
  const Dimensions shape = result->dimensions();
  const Sampling how = SamplingOf(shape, padding, align_corners, normalized);
  const int64_t length = FromEnd(points.dimensions(), -2);
  PreferHugePages(result->typed_data(), result->size_bytes());
  return ParallelFor(pool, BatchSize(shape, 3), [&](int64_t element) {
    float* image = result->typed_data() + element * how.ImageSize();
    std::fill_n(image, how.ImageSize(), 0.0f);
    for (int64_t first = 0; first < length; first += kRun) {
      const int count = std::min<int64_t>(kRun, length - first);
      const Corners<false> at(PartOf(points, 2, shape, element) + 2 * first, count, how);
      at.Prefetch(image, count, how);
      const float* from = PartOf(values, 2, shape, element) + first * how.channels;
      WithChannels(how.channels, [&](auto channels) {
        if (AllFinite(from, int64_t{count} * channels)) {
          SplatRun<false>(from, at, count, channels, image);
        } else {
          SplatRun<true>(from, at, count, channels, image);
        }
      });
    }
  });
}

ffi::Error PointsGradient(ffi::ThreadPool pool, Input cotangents, Input images, Input points,
                          Output result, int32_t padding, bool align_corners, bool normalized) {
  const Sampling how = SamplingOf(images.dimensions(), padding, align_corners, normalized);
  const Dimensions shape = result->dimensions();
  return ForEachRun(pool, shape, how.channels, [&](int64_t element, int64_t first, int count) {
    const Corners<true> at(PartOf(points, 2, shape, element) + 2 * first, count, how);
    const float* cotangent = PartOf(cotangents, 2, shape, element) + first * how.channels;
    const float* image = PartOf(images, 3, shape, element);
    at.Prefetch(image, count, how);
    float* to = result->typed_data() + (element * FromEnd(shape, -2) + first) * 2;
    WithChannels(how.channels, [&](auto channels) {
      PointsGradientRun(cotangent, image, at, count, channels, to);
    });
  });
}

auto TwoInputs() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Input>().Arg<Input>(); }

template <typename Binding>
auto WithResultAndOptions(Binding binding) {
  return std::move(binding)
      .template Ret<Input>()
      .template Attr<int32_t>("padding")
      .template Attr<bool>("align_corners")
      .template Attr<bool>("normalized");
}

}  // namespace

JAXDIST_KERNEL(grid_sample, Sample, WithResultAndOptions(TwoInputs()));
JAXDIST_KERNEL(grid_splat, Splat, WithResultAndOptions(TwoInputs()));
JAXDIST_KERNEL(grid_gradient, PointsGradient, WithResultAndOptions(TwoInputs().Arg<Input>()));

}  // namespace jaxdist
