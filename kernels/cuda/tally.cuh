// One thread's statistics, taken from raw bits in integer arithmetic.
#pragma once

#include <type_traits>

#include "kernels/cuda/abi.h"

namespace floatscope::cuda {

// What the kernel needs of a Format.
struct Limits {
  uint64_t max_code;
  uint64_t min_normal_code;
  Encoding encoding;
  int bytes;
  int mantissa_bits;
  int bias;
};

// A Word holds up to four lanes, each a sign and a code. Adding a constant to the codes carries
// into the sign's place exactly in the lanes above some bound, which compares all lanes at once.
// A lane of zero changes nothing, so it can pad a word.
template <typename Word, int kLaneBits>
class Tally {
 public:
  __device__ explicit Tally(const Limits& limits)
      : not_finite_(Above(limits.max_code)),
        is_nan_(Above(limits.max_code + (limits.encoding == Encoding::kIeee ? 1 : 0))),
        is_normal_(Above(limits.min_normal_code - 1)) {}

  template <int kCount>
  __device__ void Add(Word (&words)[kCount]) {
    Word carries = 0;
#pragma unroll
    for (const Word word : words) carries |= (word & kCodes) + not_finite_;
    if (__builtin_expect((carries & kSigns) != 0, 0)) {
#pragma unroll
      for (Word& word : words) word = TakeOutNonFinite(word);
    }
#pragma unroll
    for (const Word word : words) AddFinite(word);
  }

  __device__ void Finish(uint64_t (&totals)[kTotals]) const {
    const Word negative = Reduce(negative_, Greatest<Word>());
    const Word least = Reduce(least_, Least());
    totals[kNonzero] = TotalOf(nonzero_);
    totals[kNormal] = TotalOf(normal_);
    totals[kNan] = nan_;
    totals[kPosInf] = inf_ - negative_inf_;
    totals[kNegInf] = negative_inf_;
    totals[kMaxPositive] = Reduce(positive_, Greatest<Signed>());
    totals[kMaxNegative] = negative >= kSign ? negative - kSign : 0;
    totals[kInverseMinNonzero] = least >= kSign ? ~uint64_t{least - kSign + 1} : 0;
  }

 private:
  using Signed = std::make_signed_t<Word>;

  static constexpr int kWordBits = 8 * sizeof(Word);
  // A word is compared whole, or from Hopper on as two halves. Only the top lane of each part
  // counts in an extreme, so the lanes below it are shifted up for their turn.
  static constexpr bool kComparesHalves = kLaneBits <= 16 && __CUDA_ARCH__ >= 900;
  static constexpr Word kSign = Word{1} << (kLaneBits - 1);
  static constexpr Word kOnes = ~Word{0} / (kSign - 1 + kSign);
  static constexpr Word kSigns = kSign * kOnes;
  static constexpr Word kCodes = kSigns - kOnes;

  template <typename As>
  struct Greatest {
    __device__ Word operator()(Word a, Word b) const {
      if constexpr (kComparesHalves) return std::is_signed_v<As> ? __vmaxs2(a, b) : __vmaxu2(a, b);
      return static_cast<As>(a) > static_cast<As>(b) ? a : b;
    }
  };

  struct Least {
    __device__ Word operator()(Word a, Word b) const {
      if constexpr (kComparesHalves) return __vmins2(a, b);
      return static_cast<Signed>(a) < static_cast<Signed>(b) ? a : b;
    }
  };

  template <typename Choose>
  __device__ static Word Extend(Word extreme, Word word, Choose choose) {
#pragma unroll
    for (int shift = 0; shift < (kComparesHalves ? 16 : kWordBits); shift += kLaneBits) {
      extreme = choose(extreme, word << shift);
    }
    return extreme;
  }

  template <typename Choose>
  __device__ static Word Reduce(Word extreme, Choose choose) {
    if constexpr (kComparesHalves) extreme = choose(extreme, extreme << 16);
    return extreme >> (kWordBits - kLaneBits);
  }

  __device__ static Word Above(uint64_t code) {
    return static_cast<Word>(kSign - 1 - code) * kOnes;
  }

  __device__ static uint32_t OnePerLane(Word carries) {
    return (carries & kSigns) >> (kLaneBits - 1);
  }

  __device__ static uint32_t Lanes(Word carries) {
    return kLaneBits < kWordBits ? __popc(carries & kSigns) : OnePerLane(carries);
  }

  // The cheapest way to count for each width: in units of a sign bit, in each lane, or plainly.
  __device__ static uint32_t Count(uint32_t counter, Word carries) {
    if constexpr (kLaneBits == 8) return __dp4a(carries & kSigns, kOnes, counter);
    return counter + OnePerLane(carries);
  }

  __device__ static uint32_t TotalOf(uint32_t counter) {
    if constexpr (kLaneBits == 8) return counter / kSign;
    return kLaneBits == 16 ? (counter & 0xffff) + (counter >> 16) : counter;
  }

  __device__ Word TakeOutNonFinite(Word word) {
    const Word bad = ((word & kCodes) + not_finite_) & kSigns;
    const Word nan = (word & kCodes) + is_nan_;
    nan_ += Lanes(nan);
    inf_ += Lanes(bad & ~nan);
    negative_inf_ += Lanes(bad & ~nan & word);
    return word & ~(bad | (bad - OnePerLane(bad)));
  }

  __device__ void AddFinite(Word word) {
    // As signed numbers, zero is now the greatest and the least nonzero code is the least.
    const Word wrapped = (word & kCodes) + kCodes;
    nonzero_ = Count(nonzero_, wrapped);
    normal_ = Count(normal_, (word & kCodes) + is_normal_);
    least_ = Extend(least_, wrapped, Least());
    positive_ = Extend(positive_, word, Greatest<Signed>());
    negative_ = Extend(negative_, word, Greatest<Word>());
  }

  const Word not_finite_;
  const Word is_nan_;
  const Word is_normal_;
  Word positive_ = 0;
  Word negative_ = 0;
  Word least_ = kCodes;
  uint32_t nonzero_ = 0;  // These two are for Count.
  uint32_t normal_ = 0;
  uint32_t nan_ = 0;
  uint32_t inf_ = 0;
  uint32_t negative_inf_ = 0;
};

// For the 8-bit formats that are no plain sign and code: makes 16-bit lanes of bytes 0 and 2.
__device__ inline uint32_t Widen(uint32_t bytes, Encoding encoding) {
  if (encoding == Encoding::kExponentOnly) return (bytes & 0x00ff00ff) + 0x00010001;
  const uint32_t codes = bytes & 0x007f007f;
  const uint32_t signs = bytes << 8 & 0x80008000;
  return signs | codes | (signs & ~(codes + 0x7fff7fff)) >> 8;  // NaN gets the code 0x80.
}

}  // namespace floatscope::cuda
