// The buffers on which every statistics kernel is tested, for the CPU and for CUDA.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "kernels/formats.h"
#include "kernels/layout.h"

namespace floatscope {

// From the formats' definitions, not from the table under test.
struct Definition {
  DType dtype;
  int exponent_bits;
  int mantissa_bits;
  int bias;
  double limit;
};

inline const std::vector<Definition> kDefinitions = {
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

inline std::vector<std::byte> Pack(const std::vector<uint64_t>& patterns, DType dtype,
                                   size_t shift = 0) {
  const size_t bytes = FormatOf(dtype).bytes;
  std::vector<std::byte> memory(shift + patterns.size() * bytes);
  for (size_t i = 0; i < patterns.size(); ++i) {
    std::memcpy(&memory[shift + i * bytes], &patterns[i], bytes);
  }
  return memory;
}

// Ordinary values, with one in `rarity` taken from the edges of the format.
inline std::vector<uint64_t> Draw(std::mt19937_64& random, size_t count, DType dtype,
                                  uint64_t rarity) {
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

// Gets the elements, and how many bytes past an aligned address they start.
using DenseVisitor =
    std::function<void(const Definition&, const std::vector<uint64_t>&, size_t shift)>;

inline void EveryNarrowPattern(const DenseVisitor& visit) {
  for (const Definition& type : kDefinitions) {
    const int bytes = FormatOf(type.dtype).bytes;
    if (bytes > 2) continue;
    std::vector<uint64_t> all(size_t{1} << (8 * bytes));
    std::iota(all.begin(), all.end(), 0);
    visit(type, all, 0);
    for (const uint64_t bits : all) visit(type, {bits}, 0);
  }
}

inline void EveryAlignmentAndLength(const DenseVisitor& visit) {
  std::mt19937_64 random(1);
  for (const Definition& type : kDefinitions) {
    for (size_t count = 0; count <= 3 * 64 + 1; ++count) {
      const auto patterns = Draw(random, count, type.dtype, 16);
      for (size_t shift = 0; shift < 64; ++shift) visit(type, patterns, shift);
    }
  }
}

inline void LongRuns(const DenseVisitor& visit) {
  for (const Definition& type : kDefinitions) {
    const Format& format = FormatOf(type.dtype);
    const uint64_t sign = format.sign_bit();
    const uint64_t past = (format.max_code + 1) & (sign - 1);
    for (const uint64_t bits : {uint64_t{0}, uint64_t{1}, sign, sign - 1, past, past | sign}) {
      visit(type, std::vector<uint64_t>(70001, bits), 0);
    }
  }
}

inline void RandomBuffers(const DenseVisitor& visit) {
  std::mt19937_64 random(2);
  for (const Definition& type : kDefinitions) {
    for (int round = 0; round < 120; ++round) {
      visit(type, Draw(random, random() % 40000, type.dtype, uint64_t{1} << round % 18), 0);
    }
  }
}

struct DenseCases {
  const char* name;
  void (*generate)(const DenseVisitor&);
};

inline const std::vector<DenseCases> kDenseCases = {
    {"every 8- and 16-bit pattern, alone and among all the others", EveryNarrowPattern},
    {"every alignment and every length around the vector width", EveryAlignmentAndLength},
    {"long runs of one class, which could wrap a lane's counter", LongRuns},
    {"random buffers", RandomBuffers}};

// Calls `visit(type, layout, memory, offsets of the view's elements)`.
template <typename Visitor>
void ForEachStridedCase(Visitor visit) {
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
    visit(type, layout, Draw(random, layout.extent, type.dtype, 50), offsets);
  }
}

}  // namespace floatscope
