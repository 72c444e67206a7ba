#include "kernels/cpu/inspect.h"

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

}  // namespace

void ReadOperands(const Operands& operands, Details& details) {
  for (int i = 0; i < operands.count && details.first_bad != 0; ++i) {
    const uint64_t address = operands.AddressOf(i, details.first_bad - 1);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto* element = reinterpret_cast<const std::byte*>(address);
    details.operands[i] = BitsAt(element, operands.bytes[i]);
  }
}

Details Inspect(const void* data, const Layout& layout, DType dtype, const RawStats& stats) {
  const auto* first = static_cast<const std::byte*>(data);
  Details details{};
  if (!stats.finite()) details.first_bad = FirstBad(data, layout, dtype) + 1;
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
