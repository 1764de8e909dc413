// Resizes the height and width of images (*batch, H, W, C), by a table of weights for each axis.
//
// Every pass is the same loop: a weighted sum of runs of contiguous values. Down the height a run
// is a row. Across the width it is a pixel's channels, and if those are few, a vector's worth of
// rows is first interleaved, so that each lane holds one row.

#include <memory>

#include "band.h"
#include "kernel.h"
#include "pixels.h"

namespace jaxdist {
namespace {

// A task is a tile of the result, small enough for all that it stores to stay in the cache.
constexpr int64_t kTileRows = 64;
constexpr int64_t kTileValues = 8192;        // in a row of the input or of the result
constexpr size_t kLargestCached = 16 << 20;  // bytes of a result

// Input `i` starts at `data[((i - first) & wrap) * stride]`.
template <typename Pixel>
struct Runs {
  const Pixel* data;
  int64_t stride, first = 0, wrap = -1;

  const Pixel* operator[](int64_t i) const { return data + ((i - first) & wrap) * stride; }
};

template <int kVectors, typename Sum, typename In, typename Out>
[[gnu::always_inline]] inline void BlendVectors(Taps<Sum> taps, Runs<In> runs, int64_t at,
                                                Out* out) {
  Sums<Sum> sums[kVectors] = {};
  for (const auto [input, weight] : taps) {
    const In* run = runs[input] + at;
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) sums[v] += weight * LoadPixels<Sum>(run + v * kLanes);
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) StorePixels(out + at + v * kLanes, Finish(sums[v]));
}

// Writes the weighted sum of runs of this length.
template <typename Sum, typename In, typename Out>
void Blend(Taps<Sum> taps, Runs<In> runs, int64_t length, Out* out) {
  if (length < kLanes) {
    Sums<Sum> sums{};
    for (const auto [input, weight] : taps)
      sums += weight * LoadFewPixels<Sum>(runs[input], length);
    return StoreFewPixels(out, Finish(sums), length);
  }
  int64_t at = 0;
  for (; at + 8 * kLanes <= length; at += 8 * kLanes) BlendVectors<8>(taps, runs, at, out);
  for (; at + 2 * kLanes <= length; at += 2 * kLanes) BlendVectors<2>(taps, runs, at, out);
  for (; at < length; at += kLanes) BlendVectors<1>(taps, runs, std::min(at, length - kLanes), out);
}

// The same for a row of a result that is too large for the cache.
template <typename Sum, typename Out>
void BlendPastCache(Taps<Sum> taps, Runs<Sum> runs, int64_t length, Out* out) {
  int64_t done = 0;
  if constexpr (std::is_same_v<Out, float>) {
    if (reinterpret_cast<uintptr_t>(out) % 64 == 0) {
      for (; done + 8 * kLanes <= length; done += 8 * kLanes) {
        BlendVectors<8>(taps, runs, done, reinterpret_cast<Streamed*>(out));
      }
    }
  }
  runs.data += done;
  if (done < length) Blend(taps, runs, length - done, out + done);
}

// Writes `to[i * kLanes + r] = rows[r][i]`. Lanes past `count` repeat the last row.
template <typename Sum, typename In>
void Interleave(Runs<In> rows, int count, int64_t length, Sum* to) {
  const In* row[kLanes];
  for (int r = 0; r < kLanes; ++r) row[r] = rows[std::min(r, count - 1)];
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

// The reverse, for the first `count` rows.
template <typename Sum, typename Out>
void Separate(const Sum* from, int count, int64_t length, Out* rows, int64_t stride) {
  if (length < kLanes) {
    for (int r = 0; r < count; ++r) {
      Sums<Sum> row{};
      for (int i = 0; i < length; ++i) row[i] = from[i * kLanes + r];
      StoreFewPixels(rows + r * stride, row, length);
    }
    return;
  }
  for (int64_t next = 0; next < length; next += kLanes) {
    const int64_t at = std::min(next, length - kLanes);
    Sums<Sum> square[kLanes];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) square[i] = Load<Sums<Sum>>(from + (at + i) * kLanes);
    Transpose(square);
#pragma GCC unroll 16
    for (int r = 0; r < kLanes; ++r) {
      if (r < count) StorePixels(rows + r * stride + at, square[r]);
    }
  }
}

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

// Returns a stride for stored rows: an odd number of cache lines, so that they share no cache set.
int64_t Padded(int64_t length) { return (CeilDivide(length, 16) | 1) * 16; }

// The pass across the width, for some columns of the result.
template <typename Sum>
class Across {
 public:
  Across(const Band<Sum>& band, Range outputs, int64_t channels)
      : band_(band),
        outputs_(outputs),
        inputs_(band.Reach(outputs)),
        channels_(channels),
        scratch_(interleaves() ? (in_length() + out_length()) * kLanes : 0) {}

  int group() const { return interleaves() ? kLanes : 1; }  // the rows that it takes at once
  int64_t in_start() const { return inputs_.start * channels_; }
  int64_t in_length() const { return inputs_.size() * channels_; }
  int64_t out_length() const { return outputs_.size() * channels_; }

  // The rows start at the first input and the first output of these columns.
  template <typename In, typename Out>
  void Run(Runs<In> rows, int count, Out* out, int64_t out_stride) {
    if (!interleaves()) return BlendEach(rows[0], channels_, out);
    Sum *before = scratch_.get(), *after = before + in_length() * kLanes;
    Interleave(rows, count, in_length(), before);
    BlendEach(before, channels_ * kLanes, after);
    Separate(after, count, out_length(), out, out_stride);
  }

 private:
  bool interleaves() const { return channels_ < kLanes; }

  template <typename In, typename Out>
  void BlendEach(const In* in, int64_t length, Out* out) const {
    if (length == kLanes) return BlendEachOf<1>(in, out);
    if (length == 2 * kLanes) return BlendEachOf<2>(in, out);
    if (length == 3 * kLanes) return BlendEachOf<3>(in, out);
    if (length == 4 * kLanes) return BlendEachOf<4>(in, out);
    for (int64_t x = outputs_.start; x < outputs_.stop; ++x, out += length) {
      Blend(band_[x], Runs<In>{in, length, inputs_.start}, length, out);
    }
  }

  // The same for short runs, at which the loops of `Blend` would cost more than its sums.
  template <int kVectors, typename In, typename Out>
  void BlendEachOf(const In* in, Out* out) const {
    const Runs<In> pixels{in, kVectors * kLanes, inputs_.start};
    for (int64_t x = outputs_.start, stop = outputs_.stop; x < stop; ++x, out += pixels.stride) {
      BlendVectors<kVectors>(band_[x], pixels, 0, out);
    }
  }

  const Band<Sum>& band_;
  const Range outputs_, inputs_;
  const int64_t channels_;
  const Scratch<Sum> scratch_;
};

// Some rows of one image of the result. `in` and `out` start at the tile's first columns.
template <typename In, typename Out>
struct Tile {
  Runs<In> in;
  Out* out;
  int64_t out_stride;
  Range rows;
  bool is_large;  // whether the whole result is too large for the cache
};

template <typename Sum, typename In, typename Out>
void OnlyAcross(const Tile<In, Out>& tile, Across<Sum>& across) {
  for (int64_t y = tile.rows.start; y < tile.rows.stop; y += across.group()) {
    const int count = std::min<int64_t>(across.group(), tile.rows.stop - y);
    const Runs<In> rows{tile.in[y], tile.in.stride};
    across.Run(rows, count, tile.out + y * tile.out_stride, tile.out_stride);
  }
}

template <typename Sum, typename In, typename Out>
void DownThenAcross(const Tile<In, Out>& tile, const Band<Sum>& down, Across<Sum>& across) {
  const int64_t length = across.in_length();
  const int64_t stride = Padded(length);
  const Scratch<Sum> between(across.group() * stride);
  for (int64_t y = tile.rows.start; y < tile.rows.stop; y += across.group()) {
    const int count = std::min<int64_t>(across.group(), tile.rows.stop - y);
    for (int r = 0; r < count; ++r) Blend(down[y + r], tile.in, length, between.get() + r * stride);
    const Runs<Sum> rows{between.get(), stride};
    across.Run(rows, count, tile.out + y * tile.out_stride, tile.out_stride);
  }
}

// Keeps the latest rows that were resized across in a ring.
template <typename Sum, typename In, typename Out>
void AcrossThenDown(const Tile<In, Out>& tile, const Band<Sum>& down, Across<Sum>& across) {
  const int64_t length = across.out_length(), group = across.group();
  const Range all = down.Reach(tile.rows);
  int64_t capacity = group;
  for (int64_t y = tile.rows.start; y < tile.rows.stop; ++y) {
    while (capacity < down.Reach({y, y + 1}).size() + group - 1) capacity *= 2;
  }
  const Scratch<Sum> ring(capacity * Padded(length));
  const Runs<Sum> rows{ring.get(), Padded(length), all.start, capacity - 1};
  Range held{all.start, all.start};
  for (int64_t y = tile.rows.start; y < tile.rows.stop; ++y) {
    const Range needed = down.Reach({y, y + 1});
    if (needed.size() && (needed.start < held.start || needed.start >= held.stop + group)) {
      held.start = held.stop = needed.start - (needed.start - all.start) % group;
    }
    for (; held.stop < needed.stop; held.stop += group) {
      const int count = std::min(group, all.stop - held.stop);
      Sum* slot = ring.get() + (rows[held.stop] - rows.data);
      across.Run(Runs<In>{tile.in[held.stop], tile.in.stride}, count, slot, rows.stride);
    }
    held.start = std::max(held.start, held.stop - capacity);
    Out* out = tile.out + y * tile.out_stride;
    tile.is_large ? BlendPastCache(down[y], rows, length, out) : Blend(down[y], rows, length, out);
  }
  EndStreaming();
}

// The tables of one axis: `first` is (*batch, 1, rows) and `weights` is (*batch, width, rows).
struct Tables {
  ffi::Buffer<ffi::S32> first;
  ffi::Buffer<ffi::F32> weights;
};

struct Job {
  ffi::AnyBuffer image, result;
  Tables down, across;
  bool down_first, transposed;
};

// The bands of one axis, for each element of the batch of its tables.
template <typename Sum>
class Bands {
 public:
  Bands(const Job& job, const Tables& tables, int axis)
      : job_(job), tables_(tables), axis_(axis), batch_rank_(job.image.dimensions().size() - 3) {
    const Dimensions first = tables.first.dimensions(), weights = tables.weights.dimensions();
    for (int i = 0; i < batch_rank_; ++i) batch_.push_back(std::max(first[i], weights[i]));
    bands_.resize(BatchSize(batch_, 0));
  }

  int64_t size() const { return bands_.size(); }

  void Build(int64_t i) {
    const Dimensions first = tables_.first.dimensions(), weights = tables_.weights.dimensions();
    const int64_t width = FromEnd(weights, -2), rows = FromEnd(weights, -1);
    const Table table{
        tables_.first.typed_data() + BatchIndex(i, batch_, first, batch_rank_) * rows,
        tables_.weights.typed_data() + BatchIndex(i, batch_, weights, batch_rank_) * width * rows,
        width, rows};
    bands_[i] = Band<Sum>(table, FromEnd(job_.image.dimensions(), axis_),
                          FromEnd(job_.result.dimensions(), axis_), job_.transposed);
  }

  const Band<Sum>& OfImage(int64_t image) const {
    return bands_[BatchIndex(image, job_.result.dimensions(), batch_, batch_rank_)];
  }

 private:
  const Job& job_;
  const Tables& tables_;
  const int axis_, batch_rank_;
  std::vector<int64_t> batch_;
  std::vector<Band<Sum>> bands_;
};

template <typename Sum, typename In, typename Out>
ffi::Error ResampleAs(ffi::ThreadPool& pool, const Job& job) {
  const Dimensions from = job.image.dimensions(), to = job.result.dimensions();
  const int64_t in_height = FromEnd(from, -3), in_width = FromEnd(from, -2);
  const int64_t height = FromEnd(to, -3), width = FromEnd(to, -2), channels = FromEnd(to, -1);
  const bool only_across = job.down.weights.element_count() == 0;
  if (only_across && height != in_height) return ffi::Error::InvalidArgument("no table for H");

  Bands<Sum> down(job, job.down, -3), across(job, job.across, -2);
  const int64_t downs = only_across ? 0 : down.size();
  const auto build = [&](int64_t i) { i < downs ? down.Build(i) : across.Build(i - downs); };
  if (auto error = ParallelFor(pool, downs + across.size(), build); error.failure()) return error;

  const int64_t pieces = CeilDivide(std::max(in_width, width) * channels, kTileValues);
  const int64_t tile_width = CeilDivide(width, 16 * pieces) * 16;  // tiles start on cache lines
  const int64_t columns = CeilDivide(width, tile_width), strips = CeilDivide(height, kTileRows);
  return ParallelFor(pool, BatchSize(to, 3) * strips * columns, [&](int64_t task) {
    const int64_t x = task % columns * tile_width, y = task / columns % strips * kTileRows;
    const int64_t image = task / columns / strips;
    const int64_t source = BatchIndex(image, to, from, to.size() - 3);
    Across<Sum> pass(across.OfImage(image), {x, std::min(x + tile_width, width)}, channels);
    const In* in = static_cast<In*>(job.image.untyped_data()) + pass.in_start();
    Out* out = static_cast<Out*>(job.result.untyped_data()) + x * channels;
    const Tile<In, Out> tile{{in + source * in_height * in_width * channels, in_width * channels},
                             out + image * height * width * channels,
                             width * channels,
                             {y, std::min(y + kTileRows, height)},
                             job.result.size_bytes() > kLargestCached};
    if (only_across) return OnlyAcross(tile, pass);
    if (job.down_first) return DownThenAcross(tile, down.OfImage(image), pass);
    AcrossThenDown(tile, down.OfImage(image), pass);
  });
}

// An empty table for the height leaves it alone.
ffi::Error Resample(ffi::ThreadPool pool, ffi::AnyBuffer image, ffi::Buffer<ffi::S32> first_rows,
                    ffi::Buffer<ffi::F32> row_weights, ffi::Buffer<ffi::S32> first_columns,
                    ffi::Buffer<ffi::F32> column_weights, ffi::Result<ffi::AnyBuffer> result,
                    bool down_first, bool transposed, bool fixed_point) {
  if (result->element_count() == 0) return ffi::Error::Success();
  PreferHugePages(result->untyped_data(), result->size_bytes());
  const Job job{image,      *result,   {first_rows, row_weights}, {first_columns, column_weights},
                down_first, transposed};
  const auto are = [&](ffi::DataType in, ffi::DataType out) {
    return image.element_type() == in && result->element_type() == out;
  };
  if (are(ffi::U8, ffi::U8) && fixed_point) return ResampleAs<int32_t, uint8_t, uint8_t>(pool, job);
  if (are(ffi::U8, ffi::U8)) return ResampleAs<float, uint8_t, uint8_t>(pool, job);
  if (are(ffi::U8, ffi::F32)) return ResampleAs<float, uint8_t, float>(pool, job);
  if (are(ffi::F32, ffi::U8)) return ResampleAs<float, float, uint8_t>(pool, job);
  if (are(ffi::F32, ffi::F32)) return ResampleAs<float, float, float>(pool, job);
  return ffi::Error::InvalidArgument("only float32 and uint8 are resized natively");
}

}  // namespace

JAXDIST_KERNEL(resample, Resample,
               ffi::Ffi::Bind()
                   .Ctx<ffi::ThreadPool>()
                   .Arg<ffi::AnyBuffer>()
                   .Arg<ffi::Buffer<ffi::S32>>()
                   .Arg<ffi::Buffer<ffi::F32>>()
                   .Arg<ffi::Buffer<ffi::S32>>()
                   .Arg<ffi::Buffer<ffi::F32>>()
                   .Ret<ffi::AnyBuffer>()
                   .Attr<bool>("down_first")
                   .Attr<bool>("transposed")
                   .Attr<bool>("fixed_point"));

}  // namespace jaxdist
