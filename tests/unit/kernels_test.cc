#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "kernels/cpu/scan.h"
#include "tests/unit/catch.h"

namespace floatscope {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// The oracle decodes each element to a number, from the formats' definitions and not from the
// table under test, and then compares numbers.
struct Definition {
  DType dtype;
  int exponent_bits;
  int mantissa_bits;
  int bias;
  double limit;
};

const std::vector<Definition> kDefinitions = {
    {DType::kFloat16, 5, 10, 15, 65504},
    {DType::kBFloat16, 8, 7, 127, 0x1.fep127},
    {DType::kFloat32, 8, 23, 127, std::numeric_limits<float>::max()},
    {DType::kFloat64, 11, 52, 1023, std::numeric_limits<double>::max()},
    {DType::kFloat8E4M3FN, 4, 3, 7, 448},
    {DType::kFloat8E5M2, 5, 2, 15, 57344},
    {DType::kFloat8E4M3FNUZ, 4, 3, 8, 240},
    {DType::kFloat8E5M2FNUZ, 5, 2, 16, 57344},
    {DType::kFloat8E8M0FNU, 8, 0, 127, 0x1p127},
};

double ValueOf(uint64_t bits, const Definition& type) {
  const uint64_t top = (uint64_t{1} << type.exponent_bits) - 1;
  const uint64_t mantissa = bits & ((uint64_t{1} << type.mantissa_bits) - 1);
  const uint64_t exponent = (bits >> type.mantissa_bits) & top;
  const double sign = (bits >> (type.exponent_bits + type.mantissa_bits)) != 0 ? -1 : 1;
  switch (type.dtype) {
    case DType::kFloat32:
      return std::bit_cast<float>(static_cast<uint32_t>(bits));
    case DType::kFloat64:
      return std::bit_cast<double>(bits);
    case DType::kFloat8E8M0FNU:
      return bits == 0xff ? kNan : std::pow(2.0, static_cast<double>(bits) - type.bias);
    case DType::kFloat8E4M3FN:
      if (exponent == top && mantissa == 7) return kNan;
      break;
    case DType::kFloat8E4M3FNUZ:
    case DType::kFloat8E5M2FNUZ:
      if (bits == 0x80) return kNan;
      break;
    default:
      if (exponent == top) return mantissa == 0 ? sign * kInf : kNan;
  }
  const double fraction = std::ldexp(static_cast<double>(mantissa), -type.mantissa_bits);
  return sign * (exponent == 0 ? std::ldexp(fraction, 1 - type.bias)
                               : std::ldexp(1 + fraction, static_cast<int>(exponent) - type.bias));
}

// count, zeros, subnormals, NaN, +inf, -inf, min, max, smallest nonzero magnitude.
using Summary = std::vector<double>;

Summary Oracle(const std::vector<uint64_t>& patterns, const Definition& type) {
  const double min_normal = type.mantissa_bits == 0 ? 0 : std::ldexp(1.0, 1 - type.bias);
  Summary result = {static_cast<double>(patterns.size()), 0, 0, 0, 0, 0, kInf, -kInf, kInf};
  for (const uint64_t bits : patterns) {
    const double value = ValueOf(bits, type);
    if (!std::isfinite(value)) {
      ++result[std::isnan(value) ? 3 : (value > 0 ? 4 : 5)];
      continue;
    }
    result[6] = std::min(result[6], value);
    result[7] = std::max(result[7], value);
    if (value == 0) {
      ++result[1];
    } else {
      result[2] += std::abs(value) < min_normal ? 1 : 0;
      result[8] = std::min(result[8], std::abs(value));
    }
  }
  for (double& field : result) field = std::isinf(field) ? 0 : field;
  return result;
}

Summary Summarize(const RawStats& stats, DType dtype) {
  const Format& format = FormatOf(dtype);
  Summary result;
  for (const uint64_t count :
       {stats.count, stats.zeros, stats.subnormals, stats.nan, stats.pos_inf, stats.neg_inf}) {
    result.push_back(static_cast<double>(count));
  }
  result.insert(result.end(), {FiniteMin(stats, format), FiniteMax(stats, format),
                               format.Decode(stats.min_nonzero)});
  return result;
}

std::vector<std::byte> Pack(const std::vector<uint64_t>& patterns, DType dtype, size_t shift = 0) {
  const size_t bytes = FormatOf(dtype).bytes;
  std::vector<std::byte> memory(shift + patterns.size() * bytes);
  for (size_t i = 0; i < patterns.size(); ++i) {
    std::memcpy(&memory[shift + i * bytes], &patterns[i], bytes);
  }
  return memory;
}

// Ordinary values, with one in `rarity` taken from the edges of the format.
std::vector<uint64_t> Draw(std::mt19937_64& random, size_t count, DType dtype, uint64_t rarity) {
  const Format& format = FormatOf(dtype);
  const uint64_t sign = format.sign_bit();
  const uint64_t normal = format.min_normal_code();
  const uint64_t top = std::min(format.max_code, sign - 1);
  const std::vector<uint64_t> edges = {0, 1, normal - 1, normal, top, top + 1, top + 2, sign - 1};
  const uint64_t signs = random() % 3;
  std::vector<uint64_t> patterns(count);
  for (uint64_t& bits : patterns) {
    bits = random() % rarity == 0 ? edges[random() % edges.size()] & (sign - 1)
                                  : normal + random() % (top - normal);
    if (signs == 1 || (signs == 2 && random() % 2 == 0)) bits |= sign;
  }
  return patterns;
}

void RequireExact(const std::byte* data, const std::vector<uint64_t>& patterns,
                  const Definition& type) {
  const Summary expected = Oracle(patterns, type);
  for (const cpu::Target& target : cpu::SupportedTargets()) {
    RawStats stats;
    target.kernel(data, patterns.size(), type.dtype, stats);
    const Summary actual = Summarize(stats, type.dtype);
    if (actual == expected) continue;  // Asserting millions of passes is slow.
    CAPTURE(target.name, FormatOf(type.dtype).name, patterns.size());
    REQUIRE(actual == expected);
  }
}

void RunOnThreads(void (*work)(void*), void* context, int threads) {
  std::vector<std::jthread> pool;
  pool.reserve(threads);
  for (int i = 0; i < threads; ++i) pool.emplace_back(work, context);
}

TEST_CASE("the format table has each type's limit") {
  REQUIRE(kDefinitions.size() + 1 == kFormats.size());
  for (const Definition& type : kDefinitions) CHECK(FormatOf(type.dtype).limit() == type.limit);
}

TEST_CASE("every 8- and 16-bit pattern is exact, alone and among all the others") {
  for (const Definition& type : kDefinitions) {
    const int bytes = FormatOf(type.dtype).bytes;
    if (bytes > 2) continue;
    std::vector<uint64_t> all(size_t{1} << (8 * bytes));
    std::iota(all.begin(), all.end(), 0);
    RequireExact(Pack(all, type.dtype).data(), all, type);
    for (const uint64_t bits : all) RequireExact(Pack({bits}, type.dtype).data(), {bits}, type);
  }
  SUCCEED();
}

TEST_CASE("every alignment and every length around the vector width is exact") {
  std::mt19937_64 random(1);
  for (const Definition& type : kDefinitions) {
    for (size_t count = 0; count <= 3 * 64 + 1; ++count) {
      const auto patterns = Draw(random, count, type.dtype, 16);
      for (size_t shift = 0; shift < 64; ++shift) {
        RequireExact(Pack(patterns, type.dtype, shift).data() + shift, patterns, type);
      }
    }
  }
  SUCCEED();
}

TEST_CASE("long runs of one class do not wrap the lane counters") {
  for (const Definition& type : kDefinitions) {
    const Format& format = FormatOf(type.dtype);
    const uint64_t sign = format.sign_bit();
    const uint64_t past = (format.max_code + 1) & (sign - 1);
    for (const uint64_t bits : {uint64_t{0}, uint64_t{1}, sign, sign - 1, past, past | sign}) {
      const std::vector<uint64_t> patterns(70001, bits);
      RequireExact(Pack(patterns, type.dtype).data(), patterns, type);
    }
  }
  SUCCEED();
}

TEST_CASE("random buffers are exact") {
  std::mt19937_64 random(2);
  for (const Definition& type : kDefinitions) {
    for (int round = 0; round < 120; ++round) {
      const auto patterns = Draw(random, random() % 40000, type.dtype, uint64_t{1} << round % 18);
      RequireExact(Pack(patterns, type.dtype).data(), patterns, type);
    }
  }
  SUCCEED();
}

TEST_CASE("nothing outside the buffer is read") {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  auto* pages =
      static_cast<std::byte*>(mmap(nullptr, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0));
  REQUIRE(mprotect(pages + page, page, PROT_READ) == 0);
  for (const Definition& type : kDefinitions) {
    for (size_t count = 0; count < 130; ++count) {
      const std::vector<uint64_t> zeros(count);
      RequireExact(pages + page, zeros, type);
      RequireExact(pages + 2 * page - count * FormatOf(type.dtype).bytes, zeros, type);
    }
  }
  munmap(pages, 3 * page);
}

TEST_CASE("random strided views are exact") {
  std::mt19937_64 random(3);
  for (int round = 0; round < 1500; ++round) {
    const Definition& type = kDefinitions[round % kDefinitions.size()];
    std::vector<int64_t> sizes(random() % 5);
    std::vector<int64_t> strides(sizes.size());
    std::vector<int64_t> offsets = {0};
    for (size_t axis = 0, span = 1; axis < sizes.size(); ++axis) {
      const bool wide = axis == 0 && sizes.size() <= 2;
      sizes[axis] = static_cast<int64_t>(1 + random() % (wide ? 5000 : 7));
      // Adjacent, padded, skipping, overlapping or broadcast.
      const std::array<size_t, 6> choices = {span, span, span + 3, span * 2, 1, 0};
      strides[axis] = static_cast<int64_t>(choices[random() % choices.size()]);
      span = std::max<size_t>(span, sizes[axis] * strides[axis]);
      const size_t inner = offsets.size();
      for (int64_t i = 1; i < sizes[axis] && strides[axis] != 0; ++i) {
        for (size_t j = 0; j < inner; ++j) offsets.push_back(offsets[j] + i * strides[axis]);
      }
    }
    if (round % 2 == 0) {
      std::reverse(sizes.begin(), sizes.end());
      std::reverse(strides.begin(), strides.end());
    }
    const Layout layout = MakeLayout(sizes, strides).value();
    REQUIRE(layout.extent == offsets.back() + 1);
    const auto memory = Draw(random, layout.extent, type.dtype, 50);
    std::vector<uint64_t> viewed;
    viewed.reserve(offsets.size());
    for (const int64_t offset : offsets) viewed.push_back(memory[offset]);
    CAPTURE(sizes, strides);
    REQUIRE(Summarize(cpu::Scan(Pack(memory, type.dtype).data(), layout, type.dtype), type.dtype) ==
            Oracle(viewed, type));
  }
}

TEST_CASE("threads give the result of one thread") {
  std::mt19937_64 random(4);
  using Shape = std::vector<int64_t>;
  const std::vector<std::pair<Shape, Shape>> views = {{{1200003}, {1}},
                                                      {{1200003}, {2}},
                                                      {{301, 4001}, {4100, 1}},
                                                      {{13, 9001, 11}, {180030, 20, 1}}};
  for (const DType dtype : {DType::kFloat8E5M2, DType::kFloat16, DType::kFloat64}) {
    for (const auto& [sizes, strides] : views) {
      const Layout layout = MakeLayout(sizes, strides).value();
      const auto memory = Pack(Draw(random, layout.extent, dtype, 1000), dtype);
      REQUIRE(cpu::Scan(memory.data(), layout, dtype, {.runner = RunOnThreads, .threads = 3}) ==
              cpu::Scan(memory.data(), layout, dtype));
    }
  }
}

TEST_CASE("layouts are canonical, and impossible ones are refused") {
  const auto layout = [](std::vector<int64_t> sizes, std::vector<int64_t> strides) {
    return MakeLayout(sizes, strides);
  };
  CHECK(layout({3, 1, 4}, {1, 99, 3})->dense());
  CHECK(layout({5, 4}, {0, 1})->count == 4);
  CHECK(layout({}, {})->count == 1);
  CHECK(layout({4, 0}, {1, 1})->count == 0);
  CHECK_FALSE(layout({4}, {-1}));
  CHECK_FALSE(layout({4}, {int64_t{1} << 62}));
}

}  // namespace
}  // namespace floatscope
