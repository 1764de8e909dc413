// Linear sampling of images, (H, W, C), at points, (N, 2), and its gradients in both.
//
// Points are taken in runs of a few hundred. For a run, grid_taps.h works out which block of 2 × 2
// pixels each point reads, and keeps it inside the image. Nothing else indexes an image.

#include <cfloat>
#include <utility>

#include "channels.h"
#include "grid.h"
#include "vectors.h"

namespace jaxdist {
namespace {

using ForSamples = Blocks<NanWeight::kNan>;
using ForImageGradient = Blocks<NanWeight::kZero>;
using ForPointsGradient = Blocks<NanWeight::kZero, true>;

// The mask hides NaN and infinity under a weight of zero. It is used only where there are any.
template <bool kMasked, typename Group>
inline Group Product(Group weight, Group value) {
  return kMasked ? (weight == 0 ? Group{} : weight * value) : weight * value;
}

bool AllFinite(const float* values, int64_t count) {
  Ints largest{};  // magnitudes order as their bits do, with NaN above infinity
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    largest = Max(largest, BitCast<Ints>(Abs(Load<Floats>(values + i))));
  }
  return !AnyLane(largest > BitCast<int32_t>(FLT_MAX)) &&
         std::all_of(values + i, values + count, [](float x) { return std::isfinite(x); });
}

// Returns the left and the right pixels of one row of a vector of blocks, for a single channel.
template <int... kPair>
inline EvenAndOdd GatherPairs(const float* row, const int32_t* offsets,
                              std::integer_sequence<int, kPair...>) {
  using Pairs = double __attribute__((vector_size(4 * kLanes)));
  return Unzip(BitCast<Floats>(Pairs{Load<double>(row + offsets[kPair])...}),
               BitCast<Floats>(Pairs{Load<double>(row + offsets[kLanes / 2 + kPair])...}));
}

inline EvenAndOdd GatherPairs(const float* row, const int32_t* offsets) {
  return GatherPairs(row, offsets, std::make_integer_sequence<int, kLanes / 2>{});
}

// One point's entries of the tables. As a copy they stay in registers while pixels are stored.
struct Point {
  int64_t offset[4];
  float weight[4];

  template <typename Tables>
  Point(const Tables& at, int i) {
    for (int k = 0; k < 4; ++k) {
      offset[k] = at.offset[i] + at.corner_offset[k];
      weight[k] = at.weight[k][i];
    }
  }
};

// The next two are faster forms of `SampleRun`, for an image that is at least two pixels wide. They
// leave the last few points, and return how many they sampled. They add the corners in another
// order, so a sample's last bit can depend on its place in the grid, though not on the threads.
inline int SampleOneChannel(const float* image, const ForSamples& at, const NextRun ahead,
                            float* result) {
  const float* below = image + at.corner_offset[2];
  int i = 0;
  for (const int count = at.count; i + kLanes <= count; i += kLanes) {  // the points are the vector
    ahead.PrefetchVector(i);
    const auto weight = [&](int corner) { return Load<Floats>(at.weight[corner] + i); };
    const auto [a, b] = GatherPairs(image, at.offset + i);
    const auto [c, d] = GatherPairs(below, at.offset + i);
    Store(result + i, (Floats{} + weight(0) * a + weight(1) * b) + (weight(2) * c + weight(3) * d));
  }
  return i;
}

inline int SampleThreeChannels(const float* image, const ForSamples& at, const NextRun ahead,
                               float* result) {
  const int64_t below = at.corner_offset[2];
  const int count = at.count;
  for (int i = 0; i < count - 1; ++i) {
    ahead.PrefetchPoint(i, 3);
    // The two pixels of a row are six floats: the first four, and the last four.
    const float* block = image + at.offset[i];
    const auto term = [&](int k, int64_t from) {
      return at.weight[k][i] * Load<Floats4>(block + from);
    };
    const Floats4 right = Floats4{} + term(1, 2) + term(3, below + 2);
    const Floats4 sum = term(0, 0) + (term(2, below) + Shuffle<1, 2, 3, 3>(right, right));
    Store(result + 3 * i, sum);  // the next point overwrites the fourth lane
  }
  return count - 1;
}

template <bool kMasked, typename Channels>
[[gnu::noinline]] void SampleRun(const float* image, const ForSamples& at, const NextRun ahead,
                                 Channels channels, float* __restrict result) {
  int i = 0;
  if (!kMasked && at.corner_offset[1] != 0) {
    if (channels == 1) i = SampleOneChannel(image, at, ahead, result);
    if (channels == 3) i = SampleThreeChannels(image, at, ahead, result);
  }
  for (const int count = at.count; i < count; ++i) {
    ahead.PrefetchPoint(i, channels);
    const Point point(at, i);
    ForEachGroup(channels, [&](auto width, int first) {
      using Group = decltype(LoadGroup(width, image));
      Group sum{};
      for (int k = 0; k < 4; ++k) {
        const Group pixel = LoadGroup(width, image + point.offset[k] + first);
        sum += Product<kMasked>(Broadcast<Group>(point.weight[k]), pixel);
      }
      StoreGroup(width, result + int64_t{i} * channels + first, sum);
    });
  }
}

inline bool HasWeightOfOne(const ForSamples& at, int first) {
  Ints is_one{};
  for (int k = 0; k < 4; ++k) is_one |= Load<Floats>(at.weight[k] + first) == 1.0f;
  return AnyLane(is_one);
}

// Restores what arithmetic loses at whole indices: the sign of zero, and subnormal numbers.
template <typename Channels>
void CopyWholePixels(const float* image, const ForSamples& at, Channels channels, float* result) {
  for (int i = 0; i < at.count; ++i) {
    if (i % kLanes == 0 && i + kLanes <= at.count && !HasWeightOfOne(at, i)) {
      i += kLanes - 1;  // most points lie between pixels
      continue;
    }
    const Point point(at, i);
    const float* whole = std::find(point.weight, point.weight + 4, 1.0f);
    if (whole == point.weight + 4 || std::count(point.weight, point.weight + 4, 0.0f) < 3) continue;
    std::copy_n(image + point.offset[whole - point.weight], channels,
                result + int64_t{i} * channels);
  }
}

template <bool kMasked, typename Channels>
[[gnu::noinline]] void SplatRun(const float* values, const ForImageGradient& at,
                                const NextRun ahead, Channels channels, float* image) {
  for (int i = 0, count = at.count; i < count; ++i) {
    ahead.PrefetchPoint(i, channels);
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

template <typename Channels>
[[gnu::noinline]] void PointsGradientRun(const float* cotangent, const float* image,
                                         const ForPointsGradient& at, const NextRun ahead,
                                         Channels channels, float* __restrict result) {
  float dots[4][kRun];
  const int count = at.count;
  int done = 0;
  for (; channels == 1 && at.corner_offset[1] != 0 && done + kLanes <= count; done += kLanes) {
    ahead.PrefetchVector(done);
    for (int k : {0, 2}) {
      const auto [left, right] = GatherPairs(image + at.corner_offset[k], at.offset + done);
      Store(dots[k] + done, left * Load<Floats>(cotangent + done));
      Store(dots[k + 1] + done, right * Load<Floats>(cotangent + done));
    }
  }
  for (int i = done; i < count; ++i) {
    ahead.PrefetchPoint(i, channels);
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
      dots[k][i] = MaskedDot(image + at.offset[i] + at.corner_offset[k], at.weight[k][i] != 0,
                             cotangent + int64_t{i} * channels, weight != 0, channels);
    }
    weigh_dots(i);
  }
}

ffi::Error Sample(ffi::ThreadPool pool, Input images, Input grids, Output result, int32_t padding,
                  bool align_corners, bool normalized) {
  const Sampling how = SamplingOf(images.dimensions(), padding, align_corners, normalized);
  const Dimensions shape = result->dimensions();
  PreferHugePages(result->typed_data(), result->size_bytes());
  const auto task = [&](int64_t element, int64_t begin, int64_t end) {
    const float* image = PartOf(images, 3, shape, element);
    float* samples = PartOf(*result, 2, shape, element);
    const auto run = [&](int64_t first, const ForSamples& at, NextRun ahead, auto channels) {
      float* to = samples + first * channels;
      SampleRun<false>(image, at, ahead, channels, to);
      if (!AllFinite(to, int64_t{at.count} * channels)) {
        SampleRun<true>(image, at, ahead, channels, to);
      }
      if (!normalized) CopyWholePixels(image, at, channels, to);
    };
    ForEachRun<ForSamples>(image, PartOf(grids, 2, shape, element), samples, begin, end, how, run);
  };
  return ForRangesOfPoints(pool, shape, how.channels, task);
}

// One task fills one image, so its sums have the order of the points whatever the threads.
ffi::Error Splat(ffi::ThreadPool pool, Input batch, Input grids, Output result, int32_t padding,
                 bool align_corners, bool normalized) {
  const Dimensions shape = result->dimensions();
  const Sampling how = SamplingOf(shape, padding, align_corners, normalized);
  const int64_t length = FromEnd(grids.dimensions(), -2);
  PreferHugePages(result->typed_data(), result->size_bytes());
  return ParallelFor(pool, BatchSize(shape, 3), [&](int64_t element) {
    const float* values = PartOf(batch, 2, shape, element);
    const float* points = PartOf(grids, 2, shape, element);
    float* image = PartOf(*result, 3, shape, element);
    const auto run = [&](int64_t first, const ForImageGradient& at, NextRun ahead, auto channels) {
      const float* from = values + first * channels;
      if (AllFinite(from, int64_t{at.count} * channels)) {
        SplatRun<false>(from, at, ahead, channels, image);
      } else {
        SplatRun<true>(from, at, ahead, channels, image);
      }
    };
    std::fill_n(image, how.ImageSize(), 0.0f);
    ForEachRun<ForImageGradient>(image, points, values, 0, length, how, run);
  });
}

ffi::Error PointsGradient(ffi::ThreadPool pool, Input cotangents, Input images, Input grids,
                          Output result, int32_t padding, bool align_corners, bool normalized) {
  const Sampling how = SamplingOf(images.dimensions(), padding, align_corners, normalized);
  const Dimensions shape = result->dimensions();
  const auto task = [&](int64_t element, int64_t begin, int64_t end) {
    const float* image = PartOf(images, 3, shape, element);
    const float* points = PartOf(grids, 2, shape, element);
    const float* cotangent = PartOf(cotangents, 2, shape, element);
    float* gradient = PartOf(*result, 2, shape, element);
    const auto run = [&](int64_t first, const ForPointsGradient& at, NextRun ahead, auto channels) {
      float* to = gradient + 2 * first;
      PointsGradientRun(cotangent + first * channels, image, at, ahead, channels, to);
      if (AllFinite(points + 2 * first, 2 * at.count)) return;
      for (int64_t i = first; i < first + at.count; ++i) {
        if (how.HasPosition(points[2 * i]) && how.HasPosition(points[2 * i + 1])) continue;
        MarkIfUsed(cotangent + i * channels, channels, gradient + 2 * i);
      }
    };
    ForEachRun<ForPointsGradient>(image, points, cotangent, begin, end, how, run);
  };
  return ForRangesOfPoints(pool, shape, how.channels, task);
}

auto TwoInputs() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Input>().Arg<Input>(); }

}  // namespace

JAXDIST_KERNEL(grid_sample, Sample, WithResultAndOptions(TwoInputs()));
JAXDIST_KERNEL(grid_splat, Splat, WithResultAndOptions(TwoInputs()));
JAXDIST_KERNEL(grid_gradient, PointsGradient, WithResultAndOptions(TwoInputs().Arg<Input>()));

}  // namespace jaxdist
