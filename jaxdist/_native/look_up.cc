// The log-probabilities of many classes in each row, and the scatter of their gradient.
//
// The arrays have at least two axes, and all but the last broadcast.

#include "logits.h"

namespace jaxdist {
namespace {

// One matrix of an array, which is its last two axes. A single row stands for all.
template <typename T>
struct Matrix {
  Matrix(T* data, Dimensions own, Dimensions result, int64_t number)
      : first(data + BatchIndex(number, result, own, own.size() - 2) * FromEnd(own, -2) *
                         FromEnd(own, -1)),
        step(FromEnd(own, -2) == 1 ? 0 : FromEnd(own, -1)) {}

  T* operator[](int64_t row) const { return first + row * step; }

  T* first;
  int64_t step;
};

// Calls `visit(row, column)` for each element of a matrix of this shape.
template <typename Visit>
void ForEachElement(Dimensions shape, Visit visit) {
  const int64_t height = FromEnd(shape, -2), width = FromEnd(shape, -1);
  if (width == 1) {  // as for `log_prob`, which a loop of one trip would slow
    for (int64_t y = 0; y < height; ++y) visit(y, 0);
    return;
  }
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) visit(y, x);
  }
}

ffi::Error LookUp(ffi::ThreadPool pool, ffi::Buffer<ffi::F32> logits, ffi::Buffer<ffi::S32> index,
                  ffi::Buffer<ffi::F32> peaks, ffi::Buffer<ffi::F32> log_totals,
                  ffi::ResultBuffer<ffi::F32> values) {
  const Dimensions shape = values->dimensions();
  const uint64_t size = FromEnd(logits.dimensions(), -1);
  const int64_t work = 4 * FromEnd(shape, -2) * FromEnd(shape, -1);  // a lookup is slow
  return ForRangesOfRows(pool, BatchSize(shape, 2), work, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      const auto of = [&](const auto& x) {
        return Matrix(x.typed_data(), x.dimensions(), shape, i);
      };
      const auto rows = of(logits), peak = of(peaks), log_total = of(log_totals), to = of(*values);
      const auto classes = of(index);
      ForEachElement(shape, [=](int64_t y, int64_t x) {
        const uint64_t wanted = classes[y][x];  // a negative one wraps past the size
        const float logit = wanted < size ? rows[y][wanted] : -kInfinity;
        to[y][x] = (logit - *peak[y]) - *log_total[y];
      });
    }
  });
}

// An index outside the classes stands for the nearest. Any two values may add to one entry, so this
// keeps to one thread.
ffi::Error Place(ffi::Buffer<ffi::F32> values, ffi::Buffer<ffi::S32> index,
                 ffi::ResultBuffer<ffi::F32> rows) {
  const Dimensions shape = values.dimensions();
  const int64_t last_class = FromEnd(rows->dimensions(), -1) - 1;
  std::fill_n(rows->typed_data(), rows->element_count(), 0.f);
  for (int64_t i = 0, count = BatchSize(shape, 2); i < count; ++i) {
    const auto of = [&](const auto& x) { return Matrix(x.typed_data(), x.dimensions(), shape, i); };
    const auto from = of(values), to = of(*rows);
    const auto classes = of(index);
    ForEachElement(shape, [=](int64_t y, int64_t x) {
      to[y][std::clamp<int64_t>(classes[y][x], 0, last_class)] += from[y][x];
    });
  }
  return ffi::Error::Success();
}

}  // namespace

JAXDIST_KERNEL(look_up, LookUp,
               ffi::Ffi::Bind()
                   .Ctx<ffi::ThreadPool>()
                   .Arg<ffi::Buffer<ffi::F32>>()
                   .Arg<ffi::Buffer<ffi::S32>>()
                   .Arg<ffi::Buffer<ffi::F32>>()
                   .Arg<ffi::Buffer<ffi::F32>>()
                   .Ret<ffi::Buffer<ffi::F32>>());

JAXDIST_KERNEL(place, Place,
               ffi::Ffi::Bind()
                   .Arg<ffi::Buffer<ffi::F32>>()
                   .Arg<ffi::Buffer<ffi::S32>>()
                   .Ret<ffi::Buffer<ffi::F32>>());

}  // namespace jaxdist
