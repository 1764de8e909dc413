// The pass across the width for few channels and few taps, as when an image grows. The inputs of a
// vector of outputs then lie within two vectors, from which one permutation picks each tap.

#pragma once

#include <vector>

#include "blend.h"
#include "channels.h"

namespace jaxdist {

// Returns these lanes of `a` followed by `b`.
inline Floats Permute(Floats a, Floats b, Ints lanes) {
#if JAXDIST_AVX512
  return _mm512_permutex2var_ps(a, BitCast<__m512i>(lanes), b);
#elif JAXDIST_AVX2
  const __m256i index = BitCast<__m256i>(lanes);
  return _mm256_blendv_ps(_mm256_permutevar8x32_ps(a, index), _mm256_permutevar8x32_ps(b, index),
                          BitCast<__m256>(lanes << 28));
#else
  Floats picked;
  for (int i = 0; i < kLanes; ++i) picked[i] = (lanes[i] < kLanes ? a : b)[lanes[i] % kLanes];
  return picked;
#endif
}

class Windows {
 public:
  static constexpr int kRows = 4;  // taken at once, to share the loads of the table

  // Returns whether the band suits this form. Without a permutation in hardware, none does.
  bool Fit(const Band<float>& band, Range outputs, Range inputs, int64_t channels) {
    const int64_t in_length = inputs.size() * channels, out_length = outputs.size() * channels;
    if (kLanes < 8 || in_length < 2 * kLanes || inputs.size() > 2 * outputs.size()) return false;
    for (int64_t x = outputs.start; x < outputs.stop; ++x) {
      taps_ = std::max<int64_t>(taps_, band[x].stop - band[x].first);
    }
    if (taps_ > kMostTaps) return false;
    starts_.resize(CeilDivide(out_length, kLanes));
    picks_.resize(starts_.size() * taps_);
    int64_t x = outputs.start, channel = 0;
    for (size_t v = 0; v < starts_.size(); ++v) {
      Pick* picks = picks_.data() + v * taps_;
      int32_t start = in_length - 2 * kLanes, last = 0;
      for (int lane = 0; lane < kLanes && x < outputs.stop; ++lane) {
        Pick* pick = picks;
        for (const auto [input, weight] : band[x]) {
          const int32_t at = (input - inputs.start) * channels + channel;
          start = std::min(start, at), last = std::max(last, at);
          pick->lanes[lane] = at, pick++->weights[lane] = weight;
        }
        if (++channel == channels) channel = 0, ++x;
      }
      if (last - start >= 2 * kLanes) return false;
      for (int k = 0; k < taps_; ++k) picks[k].lanes = (picks[k].lanes - start) & (2 * kLanes - 1);
      starts_[v] = start;
    }
    return true;
  }

  // Writes whole vectors, for which a padded stride has room.
  template <typename In>
  void Run(const In* const* rows, float* out, int64_t stride, Lookahead& ahead) const {
    if (taps_ == 2) return RunWith(Constant<2>{}, rows, out, stride, ahead);
    RunWith(static_cast<int>(taps_), rows, out, stride, ahead);
  }

 private:
  static constexpr int kMostTaps = 6;

  // One tap of each lane. A lane that has fewer taps than others has a weight of zero.
  struct Pick {
    Ints lanes;
    Floats weights;
  };

  template <typename Count, typename In>
  [[gnu::noinline]] void RunWith(Count taps, const In* const* given, float* out, int64_t stride,
                                 Lookahead& shared) const {
    Lookahead ahead = shared;
    const In* rows[kRows];
    std::copy_n(given, kRows, rows);
    const Pick* pick = picks_.data();
    for (const int32_t start : starts_) {
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) {
        ahead.Step();
        const Floats low = LoadPixels<float>(rows[r] + start);
        const Floats high = LoadPixels<float>(rows[r] + start + kLanes);
        Floats sum{};
        for (int k = 0; k < taps; ++k) {
          const Floats pixels = Permute(low, high, pick[k].lanes);
          sum += pick[k].weights * (pick[k].weights != 0 ? pixels : Floats{});
        }
        Store(out + r * stride, sum);
      }
      pick += taps, out += kLanes;
    }
    shared = ahead;
  }

  int64_t taps_ = 0;
  std::vector<int32_t> starts_;
  std::vector<Pick> picks_;
};

}  // namespace jaxdist
