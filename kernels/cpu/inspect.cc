#include "kernels/cpu/inspect.h"

#include <bit>
#include <cstring>
#include <numeric>

#include "kernels/cpu/scan.h"

namespace floatscope::cpu {
namespace {

template <typename Word>
uint64_t WordAt(const std::byte* element) {
  Word word;
  std::memcpy(&word, element, sizeof(word));
  return word;
}

uint64_t BitsAt(const std::byte* element, int bytes) {
  if (bytes == 4) return WordAt<uint32_t>(element);
  if (bytes == 2) return WordAt<uint16_t>(element);
  return bytes == 1 ? WordAt<uint8_t>(element) : WordAt<uint64_t>(element);
}

// In elements.
int64_t OffsetOf(int64_t ordinal, const Layout& layout) {
  int64_t offset = 0;
  for (const Layout::Axis& axis : std::span(layout.axes).first(layout.rank - 1)) {
    offset += ordinal % axis.size * axis.stride;
    ordinal /= axis.size;
  }
  return offset + ordinal * layout.axes[layout.rank - 1].stride;
}

// The vector kernels narrow it down, first by doubling, since a mask begins early.
uint64_t FirstBad(const void* data, const Layout& layout, DType dtype) {
  const auto is_finite = [&](int64_t begin, int64_t end) {
    return ScanPart(data, layout, dtype, begin, end).finite();
  };
  int64_t begin = 0;
  int64_t end = std::min<int64_t>(64, layout.count);
  while (end < layout.count && is_finite(begin, end)) {
    begin = end;
    end = std::min(2 * end, layout.count);
  }
  while (end - begin > 1) {
    const int64_t middle = std::midpoint(begin, end);
    (is_finite(begin, middle) ? begin : end) = middle;
  }
  return begin;
}

// Separate sums, which the compiler can keep in vectors.
template <typename Element, typename Decoder>
double SumOfSquares(const std::byte* data, int64_t count, Decoder decode) {
  std::array<double, 8> sums{};
  const auto add = [&](int64_t ordinal, double& sum) {
    Element element;
    std::memcpy(&element, data + ordinal * sizeof(element), sizeof(element));
    const double value = decode(element);
    sum += value * value;
  };
  int64_t done = 0;
  for (; done + std::ssize(sums) <= count; done += std::ssize(sums)) {
    for (int i = 0; i < std::ssize(sums); ++i) add(done + i, sums[i]);
  }
  for (; done < count; ++done) add(done, sums[0]);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

double SumOfSquares(const std::byte* data, DType dtype, const RawStats& stats) {
  const auto count = static_cast<int64_t>(stats.count);
  if (stats.finite() && dtype == DType::kFloat32) {
    return SumOfSquares<float>(data, count, [](float value) { return value; });
  }
  if (stats.finite() && dtype == DType::kBFloat16) {
    return SumOfSquares<uint16_t>(data, count,
                                  [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
  }
  if (stats.finite() && dtype == DType::kFloat16) {
    return SumOfSquares<uint16_t>(data, count, [](uint32_t bits) {
      const uint32_t code = bits & 0x7fff;
      return code < 0x400 ? static_cast<float>(code) * 0x1p-24F
                          : std::bit_cast<float>((code + (112 << 10)) << 13);
    });
  }
  const Format& format = FormatOf(dtype);
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double value = format.ValueOf(BitsAt(data + i * format.bytes, format.bytes));
    if (std::isfinite(value)) sum += value * value;
  }
  return sum;
}

}  // namespace

Details Inspect(const void* data, const Layout& layout, DType dtype, const RawStats& stats,
                const Wishes& wishes) {
  const auto* first = static_cast<const std::byte*>(data);
  Details details{};
  if (!stats.finite()) {
    const uint64_t ordinal = FirstBad(data, layout, dtype);
    const Operands& operands = wishes.operands;
    details.first_bad = ordinal + 1;
    for (int i = 0; i < operands.count; ++i) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      const auto* element = reinterpret_cast<const std::byte*>(operands.AddressOf(i, ordinal));
      details.operands[i] = BitsAt(element, operands.bytes[i]);
    }
  }
  if (wishes.sum_of_squares) details.sum_of_squares = SumOfSquares(first, dtype, stats);
  if (IsSampled(dtype, layout.dense())) {
    for (int i = 0; i < kSampleSize; ++i) {
      std::memcpy(&details.sample[i], first + 2 * SampleOrdinal(i, layout.count), 2);
    }
  }
  return details;
}

Exponents CountExponents(const void* data, const Layout& layout, DType dtype) {
  const Format& format = FormatOf(dtype);
  const uint32_t size = ExponentSampleSize(layout.count);
  std::array<uint16_t, kExponentSample> sample;
  Exponents exponents{};
  for (uint32_t i = 0; i < size; ++i) {
    const int64_t offset = OffsetOf(static_cast<int64_t>(ExponentOrdinal(i, layout.count)), layout);
    const std::byte* element = static_cast<const std::byte*>(data) + offset * format.bytes;
    sample[i] = ExponentOfBits(BitsAt(element, format.bytes), format);
    exponents.top = std::max(exponents.top, sample[i]);
  }
  for (const uint16_t exponent : std::span(sample).first(size)) {
    if (exponent != 0) ++exponents.counts[BinOf(exponent, exponents.top)];
  }
  return exponents;
}

}  // namespace floatscope::cpu
