// Each row's peak, the sum of exp(logit - peak), and its mode, from one read of main memory.

#include "logits.h"

namespace jaxdist {
namespace {

int32_t FirstPlaceOf(float value, const float* row, int64_t size) {
  int64_t i = 0;
  while (i + kLanes <= size && !AnyLane(Load<Floats>(row + i) == value)) i += kLanes;
  return std::find(row + i, row + size, value) - row;
}

ffi::Error SummarizeLogits(ffi::ThreadPool pool, ffi::Buffer<ffi::F32> logits,
                           ffi::ResultBuffer<ffi::F32> peaks, ffi::ResultBuffer<ffi::F32> totals,
                           ffi::ResultBuffer<ffi::S32> modes) {
  const int64_t size = FromEnd(logits.dimensions(), -1);
  const int64_t rows = BatchSize(logits.dimensions(), 1);
  return ForRangesOfRows(pool, rows, size, [&](int64_t first, int64_t last) {
    for (int64_t r = first; r < last; ++r) {
      const float* row = logits.typed_data() + r * size;
      const float peak = Peak(row, size);
      const auto weigh = [=](int64_t i, Floats x) {
        Prefetch(row, size + i);  // the next row
        return ExpOfNegative(x - peak);
      };
      const bool good = std::isfinite(peak);
      peaks->typed_data()[r] = peak;
      totals->typed_data()[r] = good ? Sum(row, size, weigh) : 0;
      modes->typed_data()[r] = good ? FirstPlaceOf(peak, row, size) : 0;
    }
  });
}

}  // namespace

JAXDIST_KERNEL(summarize_logits, SummarizeLogits,
               ffi::Ffi::Bind()
                   .Ctx<ffi::ThreadPool>()
                   .Arg<ffi::Buffer<ffi::F32>>()
                   .Ret<ffi::Buffer<ffi::F32>>()
                   .Ret<ffi::Buffer<ffi::F32>>()
                   .Ret<ffi::Buffer<ffi::S32>>());

}  // namespace jaxdist
