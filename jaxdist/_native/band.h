// The matrix that resizes one axis, as a list of taps for each output.

#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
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

  // Linear interpolation has two taps, for which a loop would cost as much as the sums.
  template <typename Visit>
  [[gnu::always_inline]] void ForEach(Visit visit) const {
    if (stop - first == 2) return visit(first[0]), visit(first[1]);
    for (const Tap<Weight> tap : *this) visit(tap);
  }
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

  bool HasWeights() const {
    int32_t any = 0;  // without an early exit, the loop is vectorised
    for (int64_t i = 0; i < width * rows; ++i) any |= weights[i] != 0;
    return any;
  }
};

// It holds no tap of weight zero, which keeps a NaN local, and none outside the input, whatever
// the table says. The taps of an output are in the order of their inputs.
template <typename Weight>
class Band {
 public:
  Band() = default;

  // `by_input` has a row for each column of `by_output`. At most one of them has any weights.
  Band(const Table& by_output, const Table& by_input, int64_t inputs, int64_t outputs,
       bool is_transpose)
      : offsets_(outputs + 2) {
    const bool swaps = by_input.HasWeights(), transposed = swaps != is_transpose;
    const Table& table = swaps ? by_input : by_output;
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
    // A counting sort by output. The counts sit two slots ahead, so that filling leaves
    // `offsets_[i]` at the start of output `i`.
    for_each_tap([&](int64_t output, Tap<Weight>) { ++offsets_[output + 2]; });
    std::partial_sum(offsets_.begin(), offsets_.end(), offsets_.begin());
    taps_.resize(offsets_.back());
    for_each_tap([&](int64_t output, Tap<Weight> tap) { taps_[offsets_[output + 1]++] = tap; });
  }

  // A loop that stores pixels can keep this in registers, but not the band's own members.
  struct Rows {
    const Tap<Weight>* taps;
    const int64_t* offsets;

    Taps<Weight> operator[](int64_t i) const { return {taps + offsets[i], taps + offsets[i + 1]}; }
  };

  Rows View() const { return {taps_.data(), offsets_.data()}; }
  Taps<Weight> operator[](int64_t output) const { return View()[output]; }

  // Numbers the inputs anew, counting only those that a tap reads. `Source` gives the old number.
  void SkipUnusedInputs() {
    std::vector<int32_t> numbers(Reach({0, static_cast<int64_t>(offsets_.size()) - 2}).stop);
    for (const auto tap : taps_) numbers[tap.input] = 1;
    for (size_t input = 0; input < numbers.size(); ++input) {
      if (std::exchange(numbers[input], sources_.size())) sources_.push_back(input);
    }
    for (auto& tap : taps_) tap.input = numbers[tap.input];
  }

  int64_t Source(int64_t input) const { return sources_[input]; }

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
  std::vector<int32_t> sources_;
};

}  // namespace jaxdist
