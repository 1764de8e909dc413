// The pass of a resize across the width. Only the channels of a pixel share their taps and lie side
// by side there, so how the vectors are filled depends on their number.

#pragma once

#include "blend.h"
#include "windows.h"

namespace jaxdist {

// Writes `to[i * kLanes + r] = rows[r][i]`.
template <typename Sum, typename In>
void Interleave(const In* const* rows, int64_t length, Sum* to) {
  const In* row[kLanes];
  std::copy_n(rows, kLanes, row);
  if (length < kLanes) {
    for (int64_t i = 0; i < length * kLanes; ++i) to[i] = row[i % kLanes][i / kLanes];
    return;
  }
  for (int64_t next = 0; next < length; next += kLanes) {
    const int64_t at = std::min(next, length - kLanes);
    Sums<Sum> square[kLanes];
#pragma GCC unroll 16
    for (int r = 0; r < kLanes; ++r) square[r] = LoadPixels<Sum>(row[r] + at);
    Transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) Store(to + (at + i) * kLanes, square[i]);
  }
}

// The reverse.
template <typename Sum>
void Separate(const Sum* from, int64_t length, Sum* rows, int64_t stride) {
  if (length < kLanes) {
    for (int64_t i = 0; i < length * kLanes; ++i) rows[i % kLanes * stride + i / kLanes] = from[i];
    return;
  }
  for (int64_t next = 0; next < length; next += kLanes) {
    const int64_t at = std::min(next, length - kLanes);
    Sums<Sum> square[kLanes];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) square[i] = Load<Sums<Sum>>(from + (at + i) * kLanes);
    Transpose(square);
#pragma GCC unroll 16
    for (int r = 0; r < kLanes; ++r) Store(rows + r * stride + at, square[r]);
  }
}

// What the lanes of a vector hold.
enum class Lanes {
  kChannels,  // of one pixel, if those fill a vector
  kWindows,   // consecutive values of a row, if their inputs lie close together
  kPixel,     // its three or four channels, in a vector of four
  kRows,      // one value of each of several rows, which are interleaved first
};

// The pass for some columns of the result. It takes a group of rows at once.
template <typename Sum>
class Across {
 public:
  static constexpr int kPixelRows = 4;  // taken at once with `Lanes::kPixel`

  Across(const Band<Sum>& band, Range outputs, int64_t channels)
      : band_(band),
        outputs_(outputs),
        inputs_(band.Reach(outputs)),
        channels_(channels),
        lanes_(ChooseLanes()),
        scratch_(lanes_ == Lanes::kChannels || lanes_ == Lanes::kWindows
                     ? 0
                     : group() * (Padded(in_length()) + out_length())) {}

  int group() const {
    if (lanes_ == Lanes::kWindows) return Windows::kRows;
    return lanes_ == Lanes::kChannels ? 1 : lanes_ == Lanes::kPixel ? kPixelRows : kLanes;
  }
  int64_t in_start() const { return inputs_.start * channels_; }
  int64_t in_length() const { return inputs_.size() * channels_; }
  int64_t out_length() const { return outputs_.size() * channels_; }

  // The rows start at the first input of these columns, and can be read up to `in_end`. `out` has
  // room for a whole group, at a padded stride.
  template <typename In>
  void Run(const In* const* given, int count, const In* in_end, Sum* out, Lookahead& ahead) {
    const In* rows[kLanes];
    for (int r = 0; r < group(); ++r) rows[r] = given[std::min(r, count - 1)];
    if (lanes_ == Lanes::kChannels) return BlendEach(rows[0], channels_, out, ahead);
    if constexpr (std::is_same_v<Sum, float>) {
      if (lanes_ == Lanes::kWindows) return windows_.Run(rows, out, Padded(out_length()), ahead);
    }
    if (lanes_ == Lanes::kPixel) {
      const Sum* wide[kPixelRows];
      for (int r = 0; r < kPixelRows; ++r) {
        wide[r] = Widened(rows[r], in_end, scratch_.get() + r * Padded(in_length()), ahead);
      }
      return channels_ == 3 ? BlendPixels<3>(wide, out, ahead) : BlendPixels<4>(wide, out, ahead);
    }
    Sum *before = scratch_.get(), *after = before + in_length() * kLanes;
    Interleave(rows, in_length(), before);
    BlendEach(before, channels_ * kLanes, after, ahead);
    Separate(after, out_length(), out, Padded(out_length()));
  }

 private:
  Lanes ChooseLanes() {
    if (channels_ >= kLanes) return Lanes::kChannels;
    if constexpr (std::is_same_v<Sum, float>) {
      if (windows_.Fit(band_, outputs_, inputs_, channels_)) return Lanes::kWindows;
    }
    return channels_ == 3 || channels_ == 4 ? Lanes::kPixel : Lanes::kRows;
  }

  // Returns the row as sums, with one more value that can be read: in place, or else in `copy`.
  template <typename In>
  const Sum* Widened(const In* row, const In* in_end, Sum* copy, Lookahead& ahead) const {
    if constexpr (std::is_same_v<In, Sum>) {
      if (row + in_length() < in_end) return row;
    }
    Blend(CopyingTaps<Sum>(), Runs<In>{row, 0}, in_length(), copy, ahead);
    copy[in_length()] = 0;
    return copy;
  }

  // With three channels, the fourth lane is the next pixel's first, and is overwritten with it.
  template <int kChannels>
  [[gnu::noinline]] void BlendPixels(const Sum* const (&given)[kPixelRows], Sum* out,
                                     Lookahead& ahead) const {
    using Four = std::conditional_t<std::is_same_v<Sum, float>, Floats4, Ints4>;
    const int64_t stride = Padded(out_length());
    const Sum* rows[kPixelRows];
    for (int r = 0; r < kPixelRows; ++r) rows[r] = Opaque(given[r] - in_start());
    const auto band = band_.View();
    for (int64_t x = outputs_.start, stop = outputs_.stop; x < stop; ++x, out += kChannels) {
      ahead.Step();
      Four sums[kPixelRows] = {};
      band[x].ForEach([&](Tap<Sum> tap) {
        for (int r = 0; r < kPixelRows; ++r) {
          sums[r] += tap.weight * Load<Four>(rows[r] + int64_t{tap.input} * kChannels);
        }
      });
      Sum* to = out;
      for (int r = 0; r < kPixelRows; ++r, to = Opaque(to + stride)) Store(to, Finish(sums[r]));
    }
  }

  template <typename In>
  void BlendEach(const In* in, int64_t length, Sum* out, Lookahead& ahead) const {
    if (length == kLanes) return BlendEachOf<1>(in, out, ahead);
    if (length == 2 * kLanes) return BlendEachOf<2>(in, out, ahead);
    if (length == 3 * kLanes) return BlendEachOf<3>(in, out, ahead);
    if (length == 4 * kLanes) return BlendEachOf<4>(in, out, ahead);
    BlendEachLong(in, length, out, ahead);
  }

  // A call of `Blend` for each pixel would cost as much as the sums of two taps.
  template <typename In>
  [[gnu::noinline, gnu::flatten]] void BlendEachLong(const In* in, int64_t length, Sum* out,
                                                     Lookahead& shared) const {
    Lookahead ahead = shared;
    const Runs<In> pixels{in, length, inputs_.start};
    const auto band = band_.View();
    for (int64_t x = outputs_.start, stop = outputs_.stop; x < stop; ++x, out += length) {
      ahead.Step();
      Blend(band[x], pixels, length, out, ahead);
    }
    shared = ahead;
  }

  // The same for short runs, at which the loops of `Blend` would cost more than its sums.
  template <int kVectors, typename In>
  [[gnu::noinline]] void BlendEachOf(const In* in, Sum* out, Lookahead& shared) const {
    Lookahead ahead = shared;  // as a copy it stays in registers while sums are stored
    const Runs<In> pixels{in, kVectors * kLanes, inputs_.start};
    const auto band = band_.View();
    for (int64_t x = outputs_.start, stop = outputs_.stop; x < stop; ++x, out += pixels.stride) {
      ahead.Step();
      BlendVectors<kVectors>(band[x], pixels, 0, out);
    }
    shared = ahead;
  }

  const Band<Sum>& band_;
  const Range outputs_, inputs_;
  const int64_t channels_;
  Windows windows_;
  const Lanes lanes_;
  const Scratch<Sum> scratch_;
};

}  // namespace jaxdist
