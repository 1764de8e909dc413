// Draws from rows of whole-number weights: a cumulative sum, and a binary search for each draw.
//
// All of it is integer arithmetic, so a seed gives the same draws as it does in XLA.

#include <numeric>
#include <utility>
#include <vector>

#include "logits.h"

namespace jaxdist {
namespace {

constexpr int kSearchesAtOnce = 16;  // their loads overlap, where those of one search cannot

// Scales each 32 random bits to a target below the total, and picks the first category whose
// cumulative sum exceeds it. The last sum is the total, so it needs no comparison.
template <int kCount>
void Search(const std::vector<uint32_t>& cumulative, const uint32_t* bits, int32_t* picks) {
  uint32_t target[kCount], below[kCount] = {};
  for (int k = 0; k < kCount; ++k) target[k] = uint64_t{bits[k]} * cumulative.back() >> 32;
  for (uint32_t left = cumulative.size(); left > 1; left -= left / 2) {
    for (int k = 0; k < kCount; ++k) {
      below[k] += left / 2 * (cumulative[below[k] + left / 2 - 1] <= target[k]);
    }
  }
  std::copy_n(below, kCount, picks);
}

ffi::Error PickByCounts(ffi::ThreadPool pool, ffi::Buffer<ffi::U32> counts,
                        ffi::Buffer<ffi::U32> bits, ffi::ResultBuffer<ffi::S32> picks) {
  const Dimensions shape = picks->dimensions();
  const int64_t size = FromEnd(counts.dimensions(), -1), draws = FromEnd(shape, -1);
  // Threads share a row of many draws. Each sums the row again, which is little beside its piece.
  const int64_t piece = std::max<int64_t>(size / 8, 1 << 13), pieces = CeilDivide(draws, piece);
  const int64_t count = BatchSize(shape, 1) * pieces, work = size + 8 * std::min(draws, piece);
  return ForRangesOfRows(pool, count, work, [&](int64_t first, int64_t last) {
    std::vector<uint32_t> cumulative(size);
    const uint32_t* summed = nullptr;  // under `vmap`, many keys may share a row
    for (int64_t number = first; number < last; ++number) {
      const int64_t r = number / pieces;
      const uint32_t *row = PartOf(counts, 1, shape, r), *from = PartOf(bits, 1, shape, r);
      int32_t* to = picks->typed_data() + r * draws;
      if (row != std::exchange(summed, row)) std::partial_sum(row, row + size, cumulative.begin());
      int64_t i = number % pieces * piece;
      const int64_t end = std::min(i + piece, draws);
      for (; i + kSearchesAtOnce <= end; i += kSearchesAtOnce) {
        Search<kSearchesAtOnce>(cumulative, from + i, to + i);
      }
      for (; i < end; ++i) Search<1>(cumulative, from + i, to + i);
    }
  });
}

}  // namespace

JAXDIST_KERNEL(pick_by_counts, PickByCounts,
               ffi::Ffi::Bind()
                   .Ctx<ffi::ThreadPool>()
                   .Arg<ffi::Buffer<ffi::U32>>()
                   .Arg<ffi::Buffer<ffi::U32>>()
                   .Ret<ffi::Buffer<ffi::S32>>());

}  // namespace jaxdist
