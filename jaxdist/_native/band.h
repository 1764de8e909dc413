// The matrix that resizes one axis, as a list of taps for each output.

#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace jaxdist {

template <typename Weight>
struct Tap {
  int32_t input;
  Weight weight;
};

template <typename Weight>
struct Taps {
  const Tap<Weight>* first;
  const Tap<Weight>* stop;

  const Tap<Weight>* begin() const { return first; }
  const Tap<Weight>* end() const { return stop; }
};

struct Range {
  int64_t start, stop;

  int64_t size() const { return stop - start; }
};

// Row `i` has `weights[k * rows + i]` in column `first[i] + k`, for each `k` below `width`.
struct Table {
  const int32_t* first;
  const float* weights;
  int64_t width, rows;
};

// It holds no tap of weight zero, which keeps a NaN local, and none outside the input, whatever
// the table says. The taps of an output are in the order of their inputs.
template <typename Weight>
class Band {
 public:
  Band() = default;

  Band(const Table& table, int64_t inputs, int64_t outputs, bool transposed)
      : offsets_(outputs + 2) {
    const auto for_each_tap = [&](auto visit) {
      for (int64_t row = 0; row < table.rows; ++row) {
        for (int64_t k = 0; k < table.width; ++k) {
          const int64_t column = table.first[row] + k;
          const int64_t input = transposed ? row : column, output = transposed ? column : row;
          const float weight = table.weights[k * table.rows + row];
          if (weight != 0 && column >= 0 && input < inputs && output < outputs) {
            visit(output, Tap<Weight>{static_cast<int32_t>(input), static_cast<Weight>(weight)});
          }
        }
      }
    };
    // A counting sort by output. Filling moves each offset back to its own place.
    for_each_tap([&](int64_t output, Tap<Weight>) { ++offsets_[output + 2]; });
    std::partial_sum(offsets_.begin(), offsets_.end(), offsets_.begin());
    taps_.resize(offsets_.back());
    for_each_tap([&](int64_t output, Tap<Weight> tap) { taps_[offsets_[output + 1]++] = tap; });
  }

  Taps<Weight> operator[](int64_t output) const {
    return {taps_.data() + offsets_[output], taps_.data() + offsets_[output + 1]};
  }

  // Returns the inputs that these outputs read: an empty range if there are none.
  Range Reach(Range outputs) const {
    Range reach{INT64_MAX, 0};
    for (int64_t output = outputs.start; output < outputs.stop; ++output) {
      const auto [first, stop] = (*this)[output];
      if (first == stop) continue;
      reach.start = std::min<int64_t>(reach.start, first->input);
      reach.stop = std::max<int64_t>(reach.stop, stop[-1].input + 1);
    }
    return reach.stop ? reach : Range{0, 0};
  }

 private:
  std::vector<int64_t> offsets_;
  std::vector<Tap<Weight>> taps_;
};

}  // namespace jaxdist
