// The loop of a resize: a weighted sum of runs of contiguous values.

#pragma once

#include <memory>

#include "band.h"
#include "kernel.h"
#include "pixels.h"

namespace jaxdist {

inline constexpr int kCacheLine = 64;  // bytes

// Uninitialised memory in which no vector straddles two cache lines.
template <typename Sum>
class Scratch {
 public:
  explicit Scratch(int64_t size) : lines_(new Line[CeilDivide(size, 16)]) {}

  Sum* get() const { return reinterpret_cast<Sum*>(lines_.get()); }

 private:
  struct alignas(64) Line {
    Sum values[16];
  };

  std::unique_ptr<Line[]> lines_;
};

// Returns a stride for stored rows: an odd number of cache lines, which spreads them over the
// cache's sets. It leaves room for one more value.
inline int64_t Padded(int64_t length) { return (CeilDivide(length + 1, 16) | 1) * 16; }

// Input `i` starts at `data[((i - first) & wrap) * stride]`.
template <typename Pixel>
struct Runs {
  const Pixel* data;
  int64_t stride, first = 0, wrap = -1;

  const Pixel* operator[](int64_t i) const { return data + ((i - first) & wrap) * stride; }
};

// Brings rows of the input into the cache, a line at each `Step`, while a pass computes.
class Lookahead {
 public:
  Lookahead() = default;

  template <typename Pixel>
  Lookahead(const Pixel* const* rows, int64_t count, int64_t length)
      : rows_(reinterpret_cast<const char* const*>(rows)),
        rows_left_(count),
        row_bytes_(length * sizeof(Pixel)) {}

  [[gnu::always_inline]] void Step() {
    if (bytes_left_ <= 0) {
      if (rows_left_ == 0) return;
      row_end_ = *rows_++ + row_bytes_, bytes_left_ = row_bytes_, --rows_left_;
    }
    Prefetch(row_end_, -bytes_left_);
    bytes_left_ -= kCacheLine;
  }

 private:
  const char* const* rows_ = nullptr;
  const char* row_end_ = nullptr;
  int64_t rows_left_ = 0, row_bytes_ = 0, bytes_left_ = 0;
};

// Hides where a pointer came from. GCC would else keep a register for each offset from it, and
// run out of them.
template <typename T>
[[gnu::always_inline]] inline T* Opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

template <int kVectors, typename Sum, typename In, typename Out>
[[gnu::always_inline]] inline void BlendVectors(Taps<Sum> taps, Runs<In> runs, int64_t at,
                                                Out* out) {
  Sums<Sum> sums[kVectors] = {};
  taps.ForEach([&](Tap<Sum> tap) __attribute__((always_inline)) {
    const In* run = Opaque(runs[tap.input] + at);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) sums[v] += tap.weight * LoadPixels<Sum>(run + v * kLanes);
  });
  StoreFinished(Opaque(out + at), sums);
}

inline constexpr int kStep = 8 * kLanes;  // the values that `Blend` sums at once

// Writes the weighted sum of runs of this length.
template <typename Sum, typename In, typename Out>
void Blend(Taps<Sum> taps, Runs<In> runs, int64_t length, Out* out, Lookahead& ahead) {
  if (length < kLanes) {
    Sums<Sum> sums{};
    for (const auto [input, weight] : taps) {
      sums += weight * LoadFewPixels<Sum>(runs[input], length);
    }
    return StoreFewPixels(out, Finish(sums), length);
  }
  int64_t at = 0;
  for (; at + kStep <= length; at += kStep) {
    ahead.Step();
    BlendVectors<8>(taps, runs, at, out);
  }
  for (; at + 2 * kLanes <= length; at += 2 * kLanes) BlendVectors<2>(taps, runs, at, out);
  for (; at < length; at += kLanes) BlendVectors<1>(taps, runs, std::min(at, length - kLanes), out);
}

// The same for a row of a result that is too large for the cache. Only whole lines are streamed.
template <typename Sum, typename Out>
void BlendPastCache(Taps<Sum> taps, Runs<Sum> runs, int64_t length, Out* out, Lookahead& ahead) {
  int64_t at = 0;
  if constexpr (std::is_same_v<Out, float>) {
    constexpr int kLine = kCacheLine / sizeof(float);
    at = std::min<int64_t>(-reinterpret_cast<uintptr_t>(out) % kCacheLine / sizeof(float), length);
    if (at > 0) Blend(taps, runs, at, out, ahead);
    const auto streamed = reinterpret_cast<Streamed*>(out);
    for (; at + kStep <= length; at += kStep) {
      ahead.Step();
      BlendVectors<8>(taps, runs, at, streamed);
    }
    for (; at + kLine <= length; at += kLine)
      BlendVectors<kLine / kLanes>(taps, runs, at, streamed);
  }
  runs.data += at;
  if (at < length) Blend(taps, runs, length - at, out + at, ahead);
}

// The taps with which `Blend` copies input 0, from one type of pixel to another.
template <typename Sum>
Taps<Sum> CopyingTaps() {
  static constexpr Tap<Sum> kOne{0, std::is_same_v<Sum, float> ? 1 : 1 << kFractionBits};
  return {&kOne, &kOne + 1};
}

}  // namespace jaxdist
