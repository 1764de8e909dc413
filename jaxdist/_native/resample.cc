// Resizes the height and width of images (*batch, H, W, C), by a table of weights for each axis.

#include <optional>
#include <vector>

#include "across.h"

namespace jaxdist {
namespace {

// The result is cut into tiles, narrow enough for the rows that one stores to stay in the cache.
constexpr int64_t kTileValues = 8192;         // in a row of the input or of the result
constexpr int64_t kGrowingTileValues = 2048;  // for many channels: these rows stay in the L1 cache
constexpr int64_t kFewestRows = 16;
constexpr size_t kLargestCached = 8 << 20;  // bytes of a result

// Some rows of one image of the result. `in` and `out` start at the tile's first columns.
template <typename In, typename Out>
struct Tile {
  Runs<In> in;
  const In* in_end;  // of the whole batch
  Out* out;
  int64_t out_stride;
  Range rows;
  bool is_large;  // whether the whole result is too large for the cache

  template <typename Sum>
  void WriteRow(int64_t y, Taps<Sum> taps, Runs<Sum> runs, int64_t length, Lookahead& ahead) const {
    if (is_large) return BlendPastCache(taps, runs, length, out + y * out_stride, ahead);
    Blend(taps, runs, length, out + y * out_stride, ahead);
  }

  template <typename Sum>
  void WriteRows(Range range, const Sum* from, int64_t length, Lookahead& ahead) const {
    for (int64_t y = range.start; y < range.stop; ++y, from += Padded(length)) {
      WriteRow(y, CopyingTaps<Sum>(), Runs<Sum>{from, 0}, length, ahead);
    }
  }
};

// The rows of the input that a tile reads. Row `i` of them is row `source(i)` of the image.
template <typename In>
class InputRows {
 public:
  template <typename Source>
  InputRows(Runs<In> image, Range range, int64_t length, Source source)
      : range_(range), length_(length), rows_(range.size()) {
    for (int64_t i = range.start; i < range.stop; ++i) rows_[i - range.start] = image[source(i)];
  }

  const In* const* From(int64_t i) const { return rows_.data() + (i - range_.start); }

  Lookahead Ahead(Range wanted) const {
    const int64_t start = std::max(wanted.start, range_.start);
    const int64_t stop = std::min(wanted.stop, range_.stop);
    return start < stop ? Lookahead(From(start), stop - start, length_) : Lookahead();
  }

 private:
  const Range range_;
  const int64_t length_;
  std::vector<const In*> rows_;
};

int64_t Same(int64_t i) { return i; }

template <typename Sum, typename In, typename Out>
void OnlyAcross(const Tile<In, Out>& tile, Across<Sum>& across) {
  const int64_t group = across.group();
  const InputRows<In> input(tile.in, tile.rows, across.in_length(), Same);
  const Scratch<Sum> done(group * Padded(across.out_length()));
  for (int64_t y = tile.rows.start; y < tile.rows.stop; y += group) {
    const Range rows{y, std::min(y + group, tile.rows.stop)};
    Lookahead ahead = input.Ahead({rows.stop, rows.stop + group});
    across.Run(input.From(y), rows.size(), tile.in_end, done.get(), ahead);
    tile.WriteRows(rows, done.get(), across.out_length(), ahead);
  }
}

template <typename Sum, typename In, typename Out>
void DownThenAcross(const Tile<In, Out>& tile, const Band<Sum>& down, Across<Sum>& across) {
  const int64_t length = across.in_length(), stride = Padded(length), group = across.group();
  const InputRows<In> input(tile.in, down.Reach(tile.rows), length, Same);
  const Scratch<Sum> between(group * stride), done(group * Padded(across.out_length()));
  const Sum* blended[kLanes];
  for (int r = 0; r < group; ++r) {
    blended[r] = between.get() + r * stride;
    between.get()[r * stride + length] = 0;  // may be read into a spare lane
  }
  for (int64_t y = tile.rows.start; y < tile.rows.stop; y += group) {
    const Range rows{y, std::min(y + group, tile.rows.stop)};
    Lookahead ahead;
    for (int r = 0; r < rows.size(); ++r) {
      Blend(down[y + r], tile.in, length, between.get() + r * stride, ahead);
    }
    const Range next = down.Reach({rows.stop, std::min(rows.stop + group, tile.rows.stop)});
    ahead = input.Ahead({std::max(next.start, down.Reach(rows).stop), next.stop});
    across.Run(blended, rows.size(), between.get() + group * stride, done.get(), ahead);
    tile.WriteRows(rows, done.get(), across.out_length(), ahead);
  }
}

// Keeps the latest rows that were resized across in a ring. `down` skips the rows that none reads.
template <typename Sum, typename In, typename Out>
void AcrossThenDown(const Tile<In, Out>& tile, const Band<Sum>& down, Across<Sum>& across) {
  const int64_t length = across.out_length(), group = across.group();
  const Range all = down.Reach(tile.rows);
  const InputRows<In> input(tile.in, all, across.in_length(),
                            [&](int64_t i) { return down.Source(i); });
  int64_t capacity = group;
  for (int64_t y = tile.rows.start; y < tile.rows.stop; ++y) {
    while (capacity < down.Reach({y, y + 1}).size() + group - 1) capacity *= 2;
  }
  const Scratch<Sum> ring(capacity * Padded(length));
  const Runs<Sum> rows{ring.get(), Padded(length), all.start, capacity - 1};
  Range held{all.start, all.start};
  Lookahead ahead;
  for (int64_t y = tile.rows.start; y < tile.rows.stop; ++y) {
    const Range needed = down.Reach({y, y + 1});
    if (needed.size() && (needed.start < held.start || needed.start >= held.stop + group)) {
      held.start = held.stop = needed.start - (needed.start - all.start) % group;
    }
    for (; held.stop < needed.stop; held.stop += group) {
      Sum* slot = ring.get() + (rows[held.stop] - rows.data);
      ahead = input.Ahead({held.stop + group, held.stop + 2 * group});
      across.Run(input.From(held.stop), std::min(group, all.stop - held.stop), tile.in_end, slot,
                 ahead);
    }
    held.start = std::max(held.start, held.stop - capacity);
    tile.WriteRow(y, down[y], rows, length, ahead);
  }
}

// A batch of tables: `first` is (*batch, 1, rows) and `weights` is (*batch, width, rows).
struct TableBuffers {
  ffi::Buffer<ffi::S32> first;
  ffi::Buffer<ffi::F32> weights;

  int64_t Size(int axis) const {
    return std::max(first.dimensions()[axis], weights.dimensions()[axis]);
  }

  Table At(Dimensions batch, int64_t i) const {
    return {PartOf(first, 2, batch, i), PartOf(weights, 2, batch, i),
            FromEnd(weights.dimensions(), -2), FromEnd(weights.dimensions(), -1)};
  }
};

// The tables of one axis. Only a crop has the second, for a box that is larger than its image.
struct Tables {
  TableBuffers by_output;
  std::optional<TableBuffers> by_input;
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
    for (int i = 0; i < batch_rank_; ++i) {
      batch_.push_back(
          std::max(tables.by_output.Size(i), tables.by_input ? tables.by_input->Size(i) : 0));
    }
    bands_.resize(BatchSize(batch_, 0));
  }

  int64_t size() const { return bands_.size(); }

  void Build(int64_t i) {
    const Table by_input = tables_.by_input ? tables_.by_input->At(batch_, i) : Table{};
    bands_[i] = Band<Sum>(tables_.by_output.At(batch_, i), by_input,
                          FromEnd(job_.image.dimensions(), axis_),
                          FromEnd(job_.result.dimensions(), axis_), job_.transposed);
    if (axis_ == -3 && !job_.down_first) bands_[i].SkipUnusedInputs();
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
  const bool only_across = job.down.by_output.weights.element_count() == 0;
  if (only_across && height != in_height) return ffi::Error::InvalidArgument("no table for H");

  Bands<Sum> down(job, job.down, -3), across(job, job.across, -2);
  const int64_t downs = only_across ? 0 : down.size();
  const auto build = [&](int64_t i) { i < downs ? down.Build(i) : across.Build(i - downs); };
  if (auto error = ParallelFor(pool, downs + across.size(), build); error.failure()) return error;

  // Each output is summed in the same order however the result is cut, so the threads may decide.
  const int64_t images = BatchSize(to, 3), wanted = TasksWanted(pool);
  // Neighbouring tiles both read the inputs at their border, which are few only if the image grows.
  const bool is_narrow = channels >= 16 && width > in_width && !job.down_first;
  const int64_t pieces = CeilDivide(std::max(in_width, width) * channels,
                                    is_narrow ? kGrowingTileValues : kTileValues);
  const int64_t unit = is_narrow ? 4 : 16;  // with few channels, whole vectors
  const int64_t tile_width = CeilDivide(width, unit * pieces) * unit;
  const int64_t columns = CeilDivide(width, tile_width);
  const int64_t tile_height =
      CeilDivide(height, kFewestRows * CeilDivide(wanted, images * columns)) * kFewestRows;
  const int64_t strips = CeilDivide(height, tile_height);

  const auto* all_in = static_cast<const In*>(job.image.untyped_data());
  const auto resample_tile = [&](int64_t number) {
    const int64_t x = number % columns * tile_width, y = number / columns % strips * tile_height;
    const int64_t image = number / columns / strips;
    const int64_t source = BatchIndex(image, to, from, to.size() - 3);
    Across<Sum> pass(across.OfImage(image), {x, std::min(x + tile_width, width)}, channels);
    const In* in = all_in + source * in_height * in_width * channels + pass.in_start();
    Out* out =
        static_cast<Out*>(job.result.untyped_data()) + (image * height * width + x) * channels;
    const Tile<In, Out> tile{{in, in_width * channels},
                             all_in + job.image.element_count(),
                             out,
                             width * channels,
                             {y, std::min(y + tile_height, height)},
                             job.result.size_bytes() > kLargestCached};
    if (only_across) return OnlyAcross(tile, pass);
    if (job.down_first) return DownThenAcross(tile, down.OfImage(image), pass);
    AcrossThenDown(tile, down.OfImage(image), pass);
  };
  const int64_t tiles = images * strips * columns,
                per_task = std::max<int64_t>(tiles / (2 * wanted), 1);
  return ParallelFor(pool, CeilDivide(tiles, per_task), [&](int64_t task) {
    for (int64_t i = task * per_task; i < std::min((task + 1) * per_task, tiles); ++i)
      resample_tile(i);
    EndStreaming();
  });
}

ffi::Error Run(ffi::ThreadPool& pool, const Job& job, bool fixed_point) {
  if (job.result.element_count() == 0) return ffi::Error::Success();
  PreferHugePages(job.result.untyped_data(), job.result.size_bytes());
  const auto are = [&](ffi::DataType in, ffi::DataType out) {
    return job.image.element_type() == in && job.result.element_type() == out;
  };
  if (are(ffi::U8, ffi::U8) && fixed_point) return ResampleAs<int32_t, uint8_t, uint8_t>(pool, job);
  if (are(ffi::U8, ffi::U8)) return ResampleAs<float, uint8_t, uint8_t>(pool, job);
  if (are(ffi::U8, ffi::F32)) return ResampleAs<float, uint8_t, float>(pool, job);
  if (are(ffi::F32, ffi::U8)) return ResampleAs<float, float, uint8_t>(pool, job);
  if (are(ffi::F32, ffi::F32)) return ResampleAs<float, float, float>(pool, job);
  return ffi::Error::InvalidArgument("only float32 and uint8 are resized natively");
}

using Firsts = ffi::Buffer<ffi::S32>;
using Weights = ffi::Buffer<ffi::F32>;

// An empty table for the height leaves it alone.
ffi::Error Resample(ffi::ThreadPool pool, ffi::AnyBuffer image, Firsts first_rows,
                    Weights row_weights, Firsts first_columns, Weights column_weights,
                    ffi::Result<ffi::AnyBuffer> result, bool down_first, bool transposed,
                    bool fixed_point) {
  const Tables down{{first_rows, row_weights}, {}}, across{{first_columns, column_weights}, {}};
  return Run(pool, {image, *result, down, across, down_first, transposed}, fixed_point);
}

// The last four tables have a row for each pixel of the image that is cropped.
ffi::Error Crop(ffi::ThreadPool pool, ffi::AnyBuffer image, Firsts first_rows, Weights row_weights,
                Firsts first_columns, Weights column_weights, Firsts rows_reached,
                Weights row_shares, Firsts columns_reached, Weights column_shares,
                ffi::Result<ffi::AnyBuffer> result, bool transposed) {
  const Tables down{{first_rows, row_weights}, TableBuffers{rows_reached, row_shares}};
  const Tables across{{first_columns, column_weights},
                      TableBuffers{columns_reached, column_shares}};
  return Run(pool, {image, *result, down, across, true, transposed}, false);
}

template <typename Binding>
auto WithTwoTables(Binding binding) {
  return std::move(binding)
      .template Arg<Firsts>()
      .template Arg<Weights>()
      .template Arg<Firsts>()
      .template Arg<Weights>();
}

auto ImageAndTables() {
  return WithTwoTables(ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<ffi::AnyBuffer>());
}

}  // namespace

JAXDIST_KERNEL(resample, Resample,
               ImageAndTables()
                   .Ret<ffi::AnyBuffer>()
                   .Attr<bool>("down_first")
                   .Attr<bool>("transposed")
                   .Attr<bool>("fixed_point"));
JAXDIST_KERNEL(crop, Crop,
               WithTwoTables(ImageAndTables()).Ret<ffi::AnyBuffer>().Attr<bool>("transposed"));

}  // namespace jaxdist
