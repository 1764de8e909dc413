// The log-probabilities of many classes in each row, and the scatter of their gradient.
//
// The arrays have at least two axes, and all but the last broadcast.

#include "logits.h"

namespace jaxdist {
namespace {

// Walks the rows of one matrix of an array, which is its last two axes. A single row stands for
// all.
template <typename T>
struct Matrix {
  Matrix(T* first_row, Dimensions own)
      : row(first_row), step(FromEnd(own, -2) == 1 ? 0 : FromEnd(own, -1)) {}

  void Next(int rows = 1) { row += rows * step; }

  T* row;
  int64_t step;
};

// Calls `visit` with the number of lookups in a row: a constant if it is 1, as for `log_prob`.
template <typename Visit>
void WithWidth(Dimensions shape, Visit visit) {
  const int64_t width = FromEnd(shape, -1);
  width == 1 ? visit(std::integral_constant<int64_t, 1>{}) : visit(width);
}

// Looks up one class in each of a vector of rows.
template <int... kLane>
inline Floats LookUpVector(Matrix<float> rows, int32_t size, Ints wanted,
                           std::integer_sequence<int, kLane...>) {
  const Ints inside = (wanted >= 0) & (wanted < size);
  uint32_t index[kLanes];
  Store(index, wanted & inside);
  const Floats logits{rows.row[kLane * rows.step + index[kLane]]...};
  return inside ? logits : Broadcast<Floats>(-kInfinity);
}

template <typename Width>
[[gnu::noinline]] void LookUpMatrix(Matrix<float> rows, uint64_t size, Matrix<int32_t> classes,
                                    Matrix<float> peak, Matrix<float> log_total, int64_t height,
                                    Width width, float* to) {
  const float* end = to + height * width;
  if (width == 1 && classes.step == 1 && peak.step == 1 && log_total.step == 1 &&
      size <= INT32_MAX) {
    for (; end - to >= kLanes; to += kLanes, rows.Next(kLanes), classes.Next(kLanes),
                               peak.Next(kLanes), log_total.Next(kLanes)) {
      const Floats logits = LookUpVector(rows, size, Load<Ints>(classes.row), EachLane{});
      Store(to, (logits - Load<Floats>(peak.row)) - Load<Floats>(log_total.row));
    }
  }
  for (; to != end; rows.Next(), classes.Next(), peak.Next(), log_total.Next()) {
    for (int64_t x = 0; x < width; ++x) {
      const uint64_t wanted = classes.row[x];  // a negative one wraps past the size
      const float logit = wanted < size ? rows.row[wanted] : -kInfinity;
      *to++ = (logit - *peak.row) - *log_total.row;
    }
  }
}

ffi::Error LookUp(ffi::ThreadPool pool, ffi::Buffer<ffi::F32> logits, ffi::Buffer<ffi::S32> index,
                  ffi::Buffer<ffi::F32> peaks, ffi::Buffer<ffi::F32> log_totals,
                  ffi::ResultBuffer<ffi::F32> values) {
  const Dimensions shape = values->dimensions();
  const int64_t size = FromEnd(logits.dimensions(), -1), height = FromEnd(shape, -2);
  const int64_t work = 4 * height * FromEnd(shape, -1);  // a lookup is slow
  return ForRangesOfRows(pool, BatchSize(shape, 2), work, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      const auto of = [&](const auto& x) { return Matrix(PartOf(x, 2, shape, i), x.dimensions()); };
      WithWidth(shape, [&](auto width) {
        LookUpMatrix(of(logits), size, of(index), of(peaks), of(log_totals), height, width,
                     of(*values).row);
      });
    }
  });
}

template <typename Width>
[[gnu::noinline]] void PlaceMatrix(const float* from, Matrix<int32_t> classes, int64_t height,
                                   Width width, int64_t last_class, Matrix<float> rows) {
  for (const float* end = from + height * width; from != end; rows.Next(), classes.Next()) {
    for (int64_t x = 0; x < width; ++x)
      rows.row[std::clamp<int64_t>(classes.row[x], 0, last_class)] += *from++;
  }
}

// An index outside the classes stands for the nearest. Any two values may add to one entry, so this
// keeps to one thread.
ffi::Error Place(ffi::Buffer<ffi::F32> values, ffi::Buffer<ffi::S32> index,
                 ffi::ResultBuffer<ffi::F32> rows) {
  const Dimensions shape = values.dimensions();
  const int64_t last_class = FromEnd(rows->dimensions(), -1) - 1;
  std::fill_n(rows->typed_data(), rows->element_count(), 0.f);
  for (int64_t i = 0, count = BatchSize(shape, 2); i < count; ++i) {
    const auto of = [&](const auto& x) { return Matrix(PartOf(x, 2, shape, i), x.dimensions()); };
    WithWidth(shape, [&](auto width) {
      PlaceMatrix(of(values).row, of(index), FromEnd(shape, -2), width, last_class, of(*rows));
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
