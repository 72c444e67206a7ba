// The sum of the squares of a block's finite elements. Part of dense.cc, so that it is compiled for
// each instruction set, and reads a block while that is in the cache.
#pragma once

#include <array>
#include <bit>
#include <cstring>

#include "kernels/formats.h"

namespace floatscope::cpu {

// Separate sums, which the compiler can keep in vectors. `decode` gives 0 for inf and NaN.
template <typename Bits, typename Decoder>
static inline double SumOfSquares(const std::byte* data, size_t count, Decoder decode) {
  constexpr size_t kSums = 16;
  std::array<double, kSums> sums{};
  const auto add = [&](size_t ordinal, double& sum) {
    Bits bits;
    std::memcpy(&bits, data + ordinal * sizeof(bits), sizeof(bits));
    const double value = decode(bits);
    sum += value * value;
  };
  size_t done = 0;
  for (; done + kSums <= count; done += kSums) {
#pragma GCC unroll 1
    for (size_t i = 0; i < kSums; ++i) add(done + i, sums[i]);
  }
  for (; done < count; ++done) add(done, sums[0]);
  double total = 0;
  for (const double sum : sums) total += sum;
  return total;
}

template <typename Bits>
static inline double SumOfSquares(const std::byte* data, size_t count, const Format& format,
                                  bool finite) {
  const auto of_float32 = [](uint32_t bits) {
    const auto code = static_cast<int32_t>(bits & 0x7fffffff);
    return std::bit_cast<float>(code & -static_cast<int32_t>(code < 0x7f800000));
  };
  if constexpr (sizeof(Bits) == 4) {
    return finite ? SumOfSquares<float>(data, count, [](float value) { return value; })
                  : SumOfSquares<Bits>(data, count, of_float32);
  } else if constexpr (sizeof(Bits) == 2) {
    if (format.mantissa_bits == FormatOf(DType::kBFloat16).mantissa_bits) {
      return SumOfSquares<Bits>(data, count, [=](uint32_t bits) { return of_float32(bits << 16); });
    }
    return SumOfSquares<Bits>(data, count, [](uint32_t bits) {
      // A subnormal is read as if it had the least exponent and its leading 1, which is then taken
      // off.
      const auto code =
          static_cast<int32_t>(bits & 0x7fff) & -static_cast<int32_t>((bits & 0x7fff) < 0x7c00);
      const int32_t small = -static_cast<int32_t>(code < 0x400);
      return std::bit_cast<float>((code + (112 << 10) + (small & 0x400)) << 13) -
             std::bit_cast<float>(small & 113 << 23);
    });
  } else {
    return SumOfSquares<Bits>(data, count, [&](Bits bits) {
      const double value =
          sizeof(Bits) == 8 ? std::bit_cast<double>(uint64_t{bits}) : format.ValueOf(bits);
      return std::isfinite(value) ? value : 0;
    });
  }
}

}  // namespace floatscope::cpu
