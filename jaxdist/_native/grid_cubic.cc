// Cubic sampling of images, (H, W, C), and its gradients, as jaxdist/_image/warp/taps.py defines
// it.
//
// XLA has located the points: each has a pixel and a fraction, both (N, 2) with x first.

#include "channels.h"
#include "grid.h"

namespace jaxdist {
namespace {

using Pixels = ffi::Buffer<ffi::S32>;

constexpr float kCoefficient = -0.75f;

// The four taps of a point along one axis, weighed by Keys' cubic of x, their absolute distance
// from the point. The cubic has one piece for the two inner taps and one for the two outer.
struct CubicTaps {
  int64_t offset[4];  // always inside the image
  Floats4 weight, slope;

  [[gnu::always_inline]] CubicTaps(int64_t pixel, float fraction, int64_t size, int64_t stride,
                                   const Sampling& how) {
    const Floats4 distance = fraction - Floats4{-1, 0, 1, 2}, signs{1, 1, -1, -1};
    const Floats4 x = distance * signs;
    constexpr float a = kCoefficient;
    const Ints4 is_inner{0, -1, -1, 0};
    weight = (x - 1) * (is_inner ? ((a + 2) * x - 1) * x - 1 : a * (x - 2) * (x - 2));
    slope = signs * (is_inner ? (3 * (a + 2) * x - 2 * (a + 3)) * x : a * (x - 2) * (3 * x - 4));
    if (std::isnan(fraction)) weight = slope = Floats4{};
    for (int k = 0; k < 4; ++k) offset[k] = (pixel - 1 + k) * stride;
    if (pixel < 1 || pixel + 2 >= size) Pad(pixel, size, stride, how);
  }

  void Pad(int64_t pixel, int64_t size, int64_t stride, const Sampling& how) {
    // Twice the positions of the two mirrors.
    const int64_t low = how.align_corners ? 0 : -1, high = 2 * size - 2 - low;
    for (int k = 0; k < 4; ++k) {
      int64_t at = pixel - 1 + k;
      if (how.padding == Padding::kZeros && (at < 0 || at >= size)) weight[k] = slope[k] = 0;
      if (how.padding == Padding::kReflection && 2 * at < low) at = low - at;
      if (how.padding == Padding::kReflection && 2 * at > high) at = high - at;
      offset[k] = std::clamp<int64_t>(at, 0, size - 1) * stride;
    }
  }
};

// The 4 × 4 pixels that a point reads.
struct Footprint {
  CubicTaps x, y;

  [[gnu::always_inline]] Footprint(const int32_t* pixel, const float* fraction, const Sampling& how)
      : x(pixel[0], fraction[0], how.width, how.channels, how),
        y(pixel[1], fraction[1], how.height, int64_t{how.width} * how.channels, how) {}

  // Calls `visit(offset, weight)` for each that has weight, so a NaN in another stays out.
  template <typename Visit>
  [[gnu::always_inline]] void ForEachWeighted(Visit visit) const {
    for (int row = 0; row < 4; ++row) {
      const Floats4 weights = y.weight[row] * x.weight;
#pragma GCC unroll 4
      for (int k = 0; k < 4; ++k) {
        if (weights[k] != 0) visit(y.offset[row] + x.offset[k], weights[k]);
      }
    }
  }
};

// One element of the batch of points.
struct Located {
  const int32_t* pixels;
  const float* fractions;

  Located(const Pixels& all_pixels, const Input& all_fractions, Dimensions result, int64_t element)
      : pixels(PartOf(all_pixels, 2, result, element)),
        fractions(PartOf(all_fractions, 2, result, element)) {}

  [[gnu::always_inline]] Footprint At(int64_t i, const Sampling& how) const {
    return {pixels + 2 * i, fractions + 2 * i, how};
  }
  bool IsNan(int64_t i) const { return std::isnan(fractions[2 * i] + fractions[2 * i + 1]); }
};

template <typename Group>
inline float SumOfLanes(Group group) {
  if constexpr (std::is_same_v<Group, float>) {
    return group;
  } else {
    float sum = 0;
    for (size_t lane = 0; lane < sizeof(Group) / sizeof(float); ++lane) sum += group[lane];
    return sum;
  }
}

// Writes the gradient in the point's two fractions.
template <typename Channels>
inline void FractionsGradient(const float* image, const Footprint& at, const float* cotangent,
                              Channels channels, float* result) {
  result[0] = result[1] = 0;
  ForEachGroup(channels, [&](auto width, int first) {
    using Group = decltype(LoadGroup(width, image));
    Group along_x{}, along_y{};
    for (int row = 0; row < 4; ++row) {
      Group value{}, slope{};
#pragma GCC unroll 4
      for (int k = 0; k < 4; ++k) {
        const Group pixel = LoadGroup(width, image + at.y.offset[row] + at.x.offset[k] + first);
        value += at.x.weight[k] * pixel, slope += at.x.slope[k] * pixel;
      }
      along_x += at.y.weight[row] * slope, along_y += at.y.slope[row] * value;
    }
    result[0] += SumOfLanes(along_x * LoadGroup(width, cotangent + first));
    result[1] += SumOfLanes(along_y * LoadGroup(width, cotangent + first));
  });
}

// The same, for a point that meets NaN or an infinity.
void MaskedFractionsGradient(const float* image, const Footprint& at, const float* cotangent,
                             int channels, float* result) {
  bool has_weight = false;
  at.ForEachWeighted([&](int64_t, float) { has_weight = true; });
  result[0] = result[1] = 0;
  for (int row = 0; row < 4; ++row) {
    for (int k = 0; k < 4; ++k) {
      const float dot =
          MaskedDot(image + at.y.offset[row] + at.x.offset[k],
                    at.y.weight[row] * at.x.weight[k] != 0, cotangent, has_weight, channels);
      result[0] += at.y.weight[row] * at.x.slope[k] * dot;
      result[1] += at.y.slope[row] * at.x.weight[k] * dot;
    }
  }
}

ffi::Error CubicSample(ffi::ThreadPool pool, Pixels pixels, Input fractions, Input images,
                       Output result, int32_t padding, bool align_corners, bool normalized) {
  const Sampling how = SamplingOf(images.dimensions(), padding, align_corners, normalized);
  const Dimensions shape = result->dimensions();
  const auto task = [&](int64_t element, int64_t begin, int64_t end) {
    const Located points(pixels, fractions, shape, element);
    const float* image = PartOf(images, 3, shape, element);
    float* samples = PartOf(*result, 2, shape, element);
    WithChannels(how.channels, [&](auto channels) {
      for (int64_t i = begin; i < end; ++i) {
        const Footprint at = points.At(i, how);
        ForEachGroup(channels, [&](auto width, int first) {
          decltype(LoadGroup(width, image)) sum{};
          at.ForEachWeighted([&](int64_t offset, float weight) {
            sum += weight * LoadGroup(width, image + offset + first);
          });
          StoreGroup(width, samples + i * channels + first, points.IsNan(i) ? sum + NAN : sum);
        });
      }
    });
  };
  return ForRangesOfPoints(pool, shape, how.channels, task);
}

// One task fills one image, so its sums have the order of the points whatever the threads.
ffi::Error CubicSplat(ffi::ThreadPool pool, Pixels pixels, Input fractions, Input batch,
                      Output result, int32_t padding, bool align_corners, bool normalized) {
  const Dimensions shape = result->dimensions();
  const Sampling how = SamplingOf(shape, padding, align_corners, normalized);
  const int64_t count = FromEnd(pixels.dimensions(), -2);
  return ParallelFor(pool, BatchSize(shape, 3), [&](int64_t element) {
    const Located points(pixels, fractions, shape, element);
    const float* values = PartOf(batch, 2, shape, element);
    float* image = PartOf(*result, 3, shape, element);
    std::fill_n(image, how.ImageSize(), 0.0f);
    WithChannels(how.channels, [&](auto channels) {
      for (int64_t i = 0; i < count; ++i) {
        const Footprint at = points.At(i, how);
        ForEachGroup(channels, [&](auto width, int first) {
          const auto value = LoadGroup(width, values + i * channels + first);
          at.ForEachWeighted([&](int64_t offset, float weight) {
            float* pixel = image + offset + first;
            StoreGroup(width, pixel, LoadGroup(width, pixel) + weight * value);
          });
        });
      }
    });
  });
}

ffi::Error CubicGradient(ffi::ThreadPool pool, Pixels pixels, Input fractions, Input cotangents,
                         Input images, Output result, int32_t padding, bool align_corners,
                         bool normalized) {
  const Sampling how = SamplingOf(images.dimensions(), padding, align_corners, normalized);
  const Dimensions shape = result->dimensions();
  const auto task = [&](int64_t element, int64_t begin, int64_t end) {
    const Located points(pixels, fractions, shape, element);
    const float* image = PartOf(images, 3, shape, element);
    const float* cotangent = PartOf(cotangents, 2, shape, element);
    float* gradient = PartOf(*result, 2, shape, element);
    WithChannels(how.channels, [&](auto channels) {
      for (int64_t i = begin; i < end; ++i) {
        const Footprint at = points.At(i, how);
        float* to = gradient + 2 * i;
        FractionsGradient(image, at, cotangent + i * channels, channels, to);
        if (points.IsNan(i)) {
          MarkIfUsed(cotangent + i * channels, channels, to);
        } else if (!std::isfinite(to[0] + to[1])) {
          MaskedFractionsGradient(image, at, cotangent + i * channels, channels, to);
        }
      }
    });
  };
  return ForRangesOfPoints(pool, shape, how.channels, task);
}

auto PointsAndInput() {
  return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Pixels>().Arg<Input>().Arg<Input>();
}

}  // namespace

JAXDIST_KERNEL(cubic_sample, CubicSample, WithResultAndOptions(PointsAndInput()));
JAXDIST_KERNEL(cubic_splat, CubicSplat, WithResultAndOptions(PointsAndInput()));
JAXDIST_KERNEL(cubic_gradient, CubicGradient, WithResultAndOptions(PointsAndInput().Arg<Input>()));

}  // namespace jaxdist
