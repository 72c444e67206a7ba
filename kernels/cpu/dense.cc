// Statistics of adjacent elements: one body, compiled once for each instruction set.
//
// It works on raw bits. The signed maximum is the largest positive value, the unsigned maximum the
// largest negative one, and the extremes of a block tell whether it needs a second look for
// zeros, non-finite or subnormal values. A block fits the L1 cache, so memory is read once.
//
// It reads from the end. Of a tensor that is larger than a cache, the end is what its operator has
// left there, and the start is what the next one wants first.
//
// The entry point is flattened and all else has internal linkage. Otherwise the linker could keep
// this file's AVX-512 copy of some inline function for callers on a processor without it.

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/cpu/squares.h"
#include "kernels/stats.h"

#ifdef FLOATSCOPE_EXPECTED_TARGET
static_assert(HWY_STATIC_TARGET == FLOATSCOPE_EXPECTED_TARGET,
              "the compiler flags do not select the Highway target that this object is named for");
#endif

HWY_BEFORE_NAMESPACE();
namespace floatscope::cpu {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Lane counters are flushed after each block, before an 8-bit lane could wrap.
constexpr size_t kBlockVectors = 240;
// A processor's own prefetching stops at each page.
[[maybe_unused]] constexpr size_t kPrefetchBytes = 2048;
// After a block with some zeros, they are counted at the first look for so many more.
constexpr int kBlocksThatExpectZeros = 4;

template <typename Bits>
class Scanner {
 public:
  explicit Scanner(const Format& format) : format_(format) {}

  void Run(const std::byte* data, size_t count, RawStats& stats, double* squares) {
    Extremes extremes;
    // Padding with zeros is free: zeros are counted as what is left over.
    ForEachBlock(data, count, 0, [&](const std::byte* block, size_t vectors, size_t size) {
      AddBlock(block, vectors, extremes);
      if (squares != nullptr) *squares += SumOfSquares<Bits>(block, size, format_, found_.finite());
    });
    found_.count = count;
    found_.zeros = count - nonzero_;
    extremes.Reduce(found_);
    stats.Merge(found_);
  }

  // Block scales have no sign and no zero. A code is the bits + 1, which makes NaN 0.
  void RunOnExponents(const std::byte* data, size_t count, RawStats& stats) {
    V highest = Splat(0);
    V lowest = Splat(0xff);
    uint64_t numbers = 0;
    ForEachBlock(data, count, 0xff, [&](const std::byte* block, size_t vectors, size_t /*size*/) {
      Counter nan;
      ForEachVector(block, vectors, [&](V v) {
        const V code = hn::Add(v, Splat(1));
        highest = hn::Max(highest, code);
        lowest = hn::Min(lowest, v);
        nan.Add(hn::Eq(code, hn::Zero(D())));
      });
      numbers += vectors * hn::Lanes(D()) - nan.Total();
    });
    found_.count = count;
    found_.nan = count - numbers;
    found_.max_positive = Largest(highest);
    found_.min_nonzero = static_cast<Bits>(Least(lowest) + 1);
    stats.Merge(found_);
  }

 private:
  using D = hn::ScalableTag<Bits>;
  using SignedD = hn::RebindToSigned<D>;
  using V = hn::Vec<D>;
  static constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);

  static V Splat(uint64_t bits) { return hn::Set(D(), static_cast<Bits>(bits)); }
  static V Magnitude(V v) { return hn::And(v, Splat(kSign - 1)); }
  static V SignedMax(V a, V b) {
    return hn::BitCast(D(), hn::Max(hn::BitCast(SignedD(), a), hn::BitCast(SignedD(), b)));
  }
  // For magnitudes, where the cheaper signed comparison is right.
  static auto Above(V magnitude, uint64_t code) {
    return hn::RebindMask(
        D(), hn::Gt(hn::BitCast(SignedD(), magnitude), hn::BitCast(SignedD(), Splat(code))));
  }
  static V Load(const std::byte* data, size_t index) {
#if HWY_TARGET == HWY_SCALAR
    Bits bits = 0;
    std::memcpy(&bits, data + index * sizeof(bits), sizeof(bits));
    return Splat(bits);
#else
    const hn::Repartition<uint8_t, D> bytes;
    return hn::BitCast(
        D(), hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(data) + index * hn::Lanes(bytes)));
#endif
  }

  template <typename Chooser>
  static Bits Fold(V v, Chooser choose) {
    std::array<Bits, hn::MaxLanes(D())> lanes;
    hn::StoreU(v, D(), lanes.data());
    Bits result = lanes[0];
    for (size_t i = 0; i < hn::Lanes(D()); ++i) result = choose(result, lanes[i]);
    return result;
  }
  static Bits Largest(V v) {
    return Fold(v, [](Bits a, Bits b) { return a > b ? a : b; });
  }
  static Bits Least(V v) {
    return Fold(v, [](Bits a, Bits b) { return a < b ? a : b; });
  }

  // Constructors are spelled out here: GCC gives an implicit one none of Highway's target options.
  struct Extremes {
    Extremes() : positive(Splat(0)), negative(Splat(0)), smallest(Splat(~uint64_t{0})) {}

    V positive;
    V negative;
    V smallest;  // Magnitude - 1, which takes zero out of the race.

    void Add(V v) { Add(v, hn::Sub(Magnitude(v), Splat(1))); }

    void Add(V v, V size) {
      positive = SignedMax(positive, v);
      negative = hn::Max(negative, v);
      smallest = hn::Min(smallest, size);
    }

    void Merge(const Extremes& other) {
      positive = SignedMax(positive, other.positive);
      negative = hn::Max(negative, other.negative);
      smallest = hn::Min(smallest, other.smallest);
    }

    bool AnyAbove(uint64_t code) const {
      return !hn::AllFalse(D(), Above(SignedMax(positive, Magnitude(negative)), code));
    }

    bool AnyNonzeroBelow(uint64_t code) const {
      const V floor = Splat(code - 1);
      return !hn::AllTrue(D(), hn::Eq(hn::Min(smallest, floor), floor));
    }

    void Reduce(RawStats& stats) const {
      const Bits top = Largest(negative);
      stats.max_positive = Largest(positive);
      stats.max_negative = top >= kSign ? top - kSign : 0;
      stats.min_nonzero = static_cast<Bits>(Least(smallest) + 1);
    }
  };

  // Counts the lanes of up to kBlockVectors masks.
  struct Counter {
    Counter() : lanes(Splat(0)) {}

    V lanes;

    void Add(hn::Mask<D> mask) { lanes = hn::Sub(lanes, hn::VecFromMask(D(), mask)); }

    uint64_t Total() const {
#if HWY_TARGET == HWY_SCALAR
      return hn::GetLane(lanes);
#else
      const hn::Repartition<uint64_t, D> words;
      const auto sums = hn::SumsOf8(hn::BitCast(hn::Repartition<uint8_t, D>(), lanes));
      return hn::GetLane(hn::SumOfLanes(words, sums));
#endif
    }
  };

  template <typename Predicate>
  static uint64_t CountIf(const std::byte* data, size_t vectors, Predicate predicate) {
    Counter counter;
#pragma GCC unroll 4
    for (size_t i = 0; i < vectors; ++i) counter.Add(predicate(Load(data, i)));
    return counter.Total();
  }

  // Calls `visit(block, vectors, elements)`. A last vector that is not full is filled with
  // `padding`.
  template <typename Visitor>
  static void ForEachBlock(const std::byte* data, size_t count, Bits padding, Visitor visit) {
    const size_t lanes = hn::Lanes(D());
    std::array<Bits, hn::MaxLanes(D())> tail;
    while (count > 0) {
      const size_t odd = count % lanes;
      const size_t size = odd != 0 ? odd : std::min(count, kBlockVectors * lanes);
      count -= size;
      const std::byte* block = data + count * sizeof(Bits);
      if (odd != 0) {
        tail.fill(padding);
        block = static_cast<std::byte*>(std::memcpy(tail.data(), block, odd * sizeof(Bits)));
      }
      visit(block, (size + lanes - 1) / lanes, size);
    }
  }

  template <typename Visitor>
  static void ForEachVector(const std::byte* data, size_t vectors, Visitor visit) {
#if HWY_TARGET == HWY_SCALAR  // There, the compiler makes vectors of the plain loop.
    for (size_t i = 0; i < vectors; ++i) visit(Load(data, i));
#else
    constexpr size_t kLineBytes = 64;
    constexpr size_t kUnrolled = 2 * kLineBytes / sizeof(V);
    for (; vectors >= kUnrolled; vectors -= kUnrolled) {
      const uintptr_t ahead =
          reinterpret_cast<uintptr_t>(data) + vectors * sizeof(V) - kPrefetchBytes;
      for (const uintptr_t line : {ahead, ahead - kLineBytes}) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie before the tensor.
        __builtin_prefetch(reinterpret_cast<void*>(line));
      }
#pragma GCC unroll 8
      for (size_t i = 1; i <= kUnrolled; ++i) visit(Load(data, vectors - i));
    }
    while (vectors > 0) visit(Load(data, --vectors));
#endif
  }

  // Returns the number of zeros. Where there are none, or nothing else, half the work finds that.
  uint64_t Survey(const std::byte* data, size_t vectors, Extremes& block) {
    const uint64_t all = vectors * hn::Lanes(D());
    if (expects_zeros_ == 0) {
      ForEachVector(data, vectors, [&](V v) { block.Add(v, Magnitude(v)); });
      const bool has_zero = !hn::AllFalse(D(), hn::Eq(block.smallest, hn::Zero(D())));
      block.smallest = hn::Sub(block.smallest, Splat(1));
      if (!has_zero) return 0;
      if (!block.AnyAbove(0)) return all;
      expects_zeros_ = 1;
    }
    Counter counter;
    ForEachVector(data, vectors, [&](V v) {
      block.Add(v);
      counter.Add(hn::Eq(Magnitude(v), hn::Zero(D())));
    });
    const uint64_t zeros = counter.Total();
    expects_zeros_ = zeros != 0 && zeros != all ? kBlocksThatExpectZeros : expects_zeros_ - 1;
    return zeros;
  }

  void AddBlock(const std::byte* data, size_t vectors, Extremes& extremes) {
    Extremes block;
    const uint64_t all = vectors * hn::Lanes(D());
    const uint64_t zero_count = Survey(data, vectors, block);
    nonzero_ += all - zero_count;

    if (format_.encoding == Encoding::kUnsignedZero) {
      const uint64_t nan =
          zero_count == 0 ? 0 : CountIf(data, vectors, [](V v) { return hn::Eq(v, Splat(kSign)); });
      found_.nan += nan;
      nonzero_ += nan;
    } else if (block.AnyAbove(format_.max_code)) {
      // Once a run has broken, its tensors hold nothing else; and then the extremes tell all.
      const uint64_t least_nan = format_.max_code + (format_.encoding == Encoding::kIeee ? 2 : 1);
      if (!block.AnyNonzeroBelow(least_nan)) {
        found_.nan += all - zero_count;
        return;
      }
      block = SiftNonFinite(data, vectors);
    }
    if (block.AnyNonzeroBelow(format_.min_normal_code())) {
      const uint64_t code = format_.min_normal_code() - 1;
      const uint64_t above =
          block.AnyAbove(code) || !found_.finite()
              ? CountIf(data, vectors, [code](V v) { return Above(Magnitude(v), code); })
              : 0;
      found_.subnormals += all - zero_count - above;
    }
    extremes.Merge(block);
  }

  // Counts a block's non-finite values and returns the extremes of the others.
  Extremes SiftNonFinite(const std::byte* data, size_t vectors) {
    const uint64_t max_code = format_.max_code;
    Extremes finite;
    Counter all;
    Counter pos_inf;
    Counter neg_inf;
    for (size_t i = 0; i < vectors; ++i) {
      const V v = Load(data, i);
      const auto non_finite = Above(Magnitude(v), max_code);
      finite.Add(hn::IfThenZeroElse(non_finite, v));
      all.Add(non_finite);
      pos_inf.Add(hn::Eq(v, Splat(max_code + 1)));
      neg_inf.Add(hn::Eq(v, Splat((max_code + 1) | kSign)));
    }
    const bool has_infinity = format_.encoding == Encoding::kIeee;
    const uint64_t positive = has_infinity ? pos_inf.Total() : 0;
    const uint64_t negative = has_infinity ? neg_inf.Total() : 0;
    found_.pos_inf += positive;
    found_.neg_inf += negative;
    found_.nan += all.Total() - positive - negative;
    return finite;
  }

  const Format& format_;
  RawStats found_;
  uint64_t nonzero_ = 0;
  int expects_zeros_ = 0;
};

}  // namespace

__attribute__((flatten)) void FLOATSCOPE_DENSE_KERNEL(const std::byte* data, size_t count,
                                                      DType dtype, RawStats& stats,
                                                      double* squares) {
  const Format& format = FormatOf(dtype);
  if (format.encoding == Encoding::kExponentOnly) {
    if (squares != nullptr) *squares += SumOfSquares<uint8_t>(data, count, format, false);
    return Scanner<uint8_t>(format).RunOnExponents(data, count, stats);
  }
  switch (format.bytes) {
    case 1:
      return Scanner<uint8_t>(format).Run(data, count, stats, squares);
    case 2:
      return Scanner<uint16_t>(format).Run(data, count, stats, squares);
    case 4:
      return Scanner<uint32_t>(format).Run(data, count, stats, squares);
    default:
      return Scanner<uint64_t>(format).Run(data, count, stats, squares);
  }
}

}  // namespace floatscope::cpu
HWY_AFTER_NAMESPACE();
