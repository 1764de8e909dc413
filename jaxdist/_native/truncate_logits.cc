// Top-k, top-p and min-p on rows of logits, each row while it is in the cache.
//
// A cut is a threshold. It is found by bisection, in vectorised passes that sum what lies above a
// trial value. Once few classes remain between the bounds, the passes read only those.

#include <array>

#include "logits.h"

namespace jaxdist {
namespace {

constexpr int32_t kLastSubnormal = 0x7fffff;

// Integers that order like floats, and are neighbours where those are. Subnormal numbers have no
// rank of their own, because XLA makes the CPU compare them as zero.
int64_t RankOf(float x) {
  const auto bits = BitCast<int32_t>(x);
  const int64_t magnitude = std::max((bits & 0x7fffffff) - kLastSubnormal, 0);
  return bits < 0 ? -magnitude : magnitude;
}

float WithRank(int64_t rank) {
  const float magnitude = rank == 0 ? 0 : BitCast<float>(int32_t(std::abs(rank) + kLastSubnormal));
  return rank < 0 ? -magnitude : magnitude;
}

// `Packed` has the chosen lanes side by side, and anything after them. Packing repays its cost if
// it leaves one class in `kNarrowingFactor`.
struct Packed {
  Floats lanes;
  int count;
};

#if JAXDIST_AVX2
constexpr int kNarrowingFactor = 3;

// For each choice of lanes, their numbers, one in each byte.
constexpr auto kChosenLanes = [] {
  std::array<uint64_t, 256> table{};
  for (int choice = 0; choice < 256; ++choice) {
    for (int lane = 7; lane >= 0; --lane) {
      if (choice >> lane & 1) table[choice] = table[choice] << 8 | lane;
    }
  }
  return table;
}();

Packed Pack(Floats x, Ints chosen) {
  const int choice = _mm256_movemask_ps(BitCast<__m256>(chosen));
  const __m256i lanes = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(kChosenLanes[choice]));
  return {_mm256_permutevar8x32_ps(x, lanes), __builtin_popcount(choice)};
}
#elif JAXDIST_AVX512
constexpr int kNarrowingFactor = 3;

Packed Pack(Floats x, Ints chosen) {
  const __mmask16 choice = _mm512_movepi32_mask(BitCast<__m512i>(chosen));
  return {_mm512_mask_compress_ps(x, choice, x), __builtin_popcount(choice)};
}
#else
constexpr int kNarrowingFactor = 32;

Packed Pack(Floats x, Ints chosen) {
  Packed packed{x, 0};
  if (!AnyLane(chosen)) return packed;
  for (int lane = 0; lane < kLanes; ++lane) {  // writes each, and moves on only if it is chosen
    packed.lanes[packed.count] = x[lane];
    packed.count -= chosen[lane];
  }
  return packed;
}
#endif

// The classes from `threshold` up reach what is wanted; those above it fall `shortfall` short.
struct Cut {
  float threshold;
  double shortfall;
};

// The classes that may still hold a cut. At first they are a whole row.
class Candidates {
 public:
  explicit Candidates(int64_t capacity)
      : kept_(new float[capacity + kBlock]), weights_(new float[capacity + kBlock]) {}

  void Reset(const float* row, int64_t size) { logits_ = row, size_ = size, weighed_ = false; }

  // Gives each class its weight in place of a count of 1, and returns the total. This is the
  // longest pass, so it calls `prefetch(i)` as it goes.
  template <typename Fetch>
  double Weigh(float peak, Fetch prefetch) {
    weighed_ = true;
    return Sum(logits_, size_, [=, weights = weights_.get()](int64_t i, Floats x) {
      prefetch(i);
      const Floats weight = ExpOfNegative(x - peak);
      Store(weights + i, weight);
      return weight;
    });
  }

  // Drops the classes outside [low, high), if the `count` that stay are few enough to repay that.
  bool Narrow(float low, float high, int64_t count) {
    if (count * kNarrowingFactor > size_) return false;
    float* end = kept_.get();
    Packed block[kWays];
    ForEachVector(logits_, 0, size_, [&](int64_t, int way, Floats x) {
      block[way] = Pack(x, (x >= low) & (x < high));
      if (way < kWays - 1) return;  // storing each right away would stall the next loads
      for (const Packed& packed : block) Store(end, packed.lanes), end += packed.count;
    });
    logits_ = kept_.get(), size_ = end - logits_;
    return true;
  }

  // Returns the highest threshold with the `wanted` count or weight, or else the lowest float.
  Cut Find(double wanted, float peak) {
    float low = std::numeric_limits<float>::lowest(), high = WithRank(RankOf(peak) + 1);
    Amount from_low{size_, 0}, from_high{0, 0}, dropped_above{0, 0};
    if (!weighed_) {  // a row may be mostly masked
      from_low = AmountFrom(low, {0, 0});
      if (from_low.value <= wanted) return {low, wanted};
    }
    for (int step = 0; RankOf(high) - RankOf(low) > 1; ++step) {
      // Halving the values suits ordinary logits. Halving the ranks ends after 32 steps at most.
      float trial = std::max(low, high - 20) / 2 + high / 2;
      if (step >= 12 || !(low < trial && trial < high)) {
        trial = WithRank(RankOf(low) + (RankOf(high) - RankOf(low)) / 2);
      }
      const Amount amount = AmountFrom(trial, dropped_above);
      if (amount.value >= wanted) {
        low = trial, from_low = amount;
      } else {
        high = trial, from_high = amount;
      }
      if (Narrow(low, high, from_low.count - from_high.count)) {
        dropped_above = from_high;
        if (weighed_) Weigh(peak, [](int64_t) {});
      }
    }
    return {low, wanted - from_high.value};
  }

 private:
  struct Amount {
    int64_t count;
    double value;  // the count again, or the weight
  };

  Amount AmountFrom(float threshold, Amount start) const {
    Ints counts{};
    double weight = 0;
    if (weighed_) {
      weight = Sum(logits_, size_, [&, weights = weights_.get()](int64_t i, Floats x) {
        const Ints counted = x >= threshold;
        counts -= counted;
        return BitCast<Floats>(counted & Load<Ints>(weights + i));
      });
    } else {
      ForEachVector(logits_, 0, size_, [&](int64_t, int, Floats x) { counts -= x >= threshold; });
    }
    int64_t count = start.count;
    for (int lane = 0; lane < kLanes; ++lane) count += counts[lane];
    return {count, weighed_ ? start.value + weight : count};
  }

  std::unique_ptr<float[]> kept_, weights_;
  const float* logits_ = nullptr;
  int64_t size_ = 0;
  bool weighed_ = false;
};

// Copies a row, with -inf for the logits that fail `keeps`, which takes a float or a vector.
template <typename Keeps>
void Mask(const float* from, float* to, int64_t size, Keeps keeps) {
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) {
    const auto x = Load<Floats>(from + i);
    Store(to + i, keeps(x) ? x : Broadcast<Floats>(-kInfinity));
  }
  for (; i < size; ++i) to[i] = keeps(from[i]) ? from[i] : -kInfinity;
}

// Masks the classes at the threshold but for the first ones, which make up the shortfall.
void DropSpareTies(float* row, int64_t size, Cut cut, double share) {
  int64_t kept = 0;
  for (int64_t i = 0; i < size; i += kLanes) {
    if (i + kLanes <= size && !AnyLane(Load<Floats>(row + i) == cut.threshold)) continue;
    for (float* x = row + i; x < row + std::min(i + kLanes, size); ++x) {
      if (*x != cut.threshold) continue;
      if (kept == 0 || kept * share < cut.shortfall) {
        ++kept;
      } else {
        *x = -kInfinity;
      }
    }
  }
}

void TruncateRow(const float* row, float* result, int64_t size, int32_t top_k, float top_p,
                 float min_p, bool keep_ties, Candidates& candidates) {
  const float peak = Peak(row, size), *next_row = row + size;
  const auto is_fraction = [](float x) { return x >= 0 && x <= 1; };
  if (!std::isfinite(peak) || top_k < 1 || !is_fraction(top_p) || !is_fraction(min_p)) {
    std::fill_n(result, size, kNan);
    return;
  }
  Cut cut{-kInfinity, 0};
  if (top_k < size) {
    candidates.Reset(row, size);
    cut = candidates.Find(top_k, peak);
    Mask(row, result, size, [cut](auto x) { return x >= cut.threshold; });
    if (!keep_ties) DropSpareTies(result, size, cut, 1);
    row = result;
  }
  if (top_p < 1) {
    candidates.Reset(row, size);
    if (top_k < size) candidates.Narrow(cut.threshold, kInfinity, top_k);
    const double total = candidates.Weigh(peak, [=](int64_t i) __attribute__((always_inline)) {
      Prefetch(next_row, i);
      Prefetch(result, i);
    });
    cut = candidates.Find(std::max(top_p * total, 0.5), peak);  // the mode weighs 1, and stays
  }
  const float least_gap = std::log(min_p);
  Mask(row, result, size, [=](auto x) { return (x >= cut.threshold) & (x - peak >= least_gap); });
  if (top_p < 1 && !keep_ties) DropSpareTies(result, size, cut, std::exp(cut.threshold - peak));
}

ffi::Error TruncateLogits(ffi::ThreadPool pool, ffi::Buffer<ffi::F32> logits,
                          ffi::Buffer<ffi::S32> top_k, ffi::Buffer<ffi::F32> top_p,
                          ffi::Buffer<ffi::F32> min_p, ffi::ResultBuffer<ffi::F32> result,
                          bool keep_ties) {
  const Dimensions shape = result->dimensions();
  const int64_t size = FromEnd(shape, -1);
  PreferHugePages(result->untyped_data(), result->size_bytes());
  return ForRangesOfRows(pool, BatchSize(shape, 1), size, [&](int64_t first, int64_t last) {
    Candidates candidates(size);
    for (int64_t r = first; r < last; ++r) {
      const auto row_of = [&](const auto& argument) { return PartOf(argument, 1, shape, r); };
      TruncateRow(row_of(logits), result->typed_data() + r * size, size, *row_of(top_k),
                  *row_of(top_p), *row_of(min_p), keep_ties, candidates);
    }
  });
}

}  // namespace

JAXDIST_KERNEL(truncate_logits, TruncateLogits,
               ffi::Ffi::Bind()
                   .Ctx<ffi::ThreadPool>()
                   .Arg<ffi::Buffer<ffi::F32>>()
                   .Arg<ffi::Buffer<ffi::S32>>()
                   .Arg<ffi::Buffer<ffi::F32>>()
                   .Arg<ffi::Buffer<ffi::F32>>()
                   .Ret<ffi::Buffer<ffi::F32>>()
                   .Attr<bool>("keep_ties"));

}  // namespace jaxdist
