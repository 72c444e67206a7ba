// The set of elements that a strided view covers, in the order that reads memory best.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

namespace floatscope {

// Statistics do not depend on order, so a tensor, its transpose and its reshape share one Layout.
// An element that a view repeats through a zero stride is in it once.
struct Layout {
  // Each axis has two or more elements, so a view with more would hold over 2^32 of them in axes
  // that are all padded.
  static constexpr int kMaxAxes = 32;

  struct Axis {
    int64_t size;
    int64_t stride;  // In elements.
  };

  int rank = 0;                     // At least 1.
  std::array<Axis, kMaxAxes> axes;  // Smallest stride first.
  int64_t count = 0;                // Elements to visit.
  int64_t extent = 0;               // Elements from the first to just past the last.

  bool dense() const { return rank == 1 && axes[0].stride == 1; }
};

// Fails on a negative size or stride, on too many axes and on arithmetic overflow.
std::optional<Layout> MakeLayout(std::span<const int64_t> sizes, std::span<const int64_t> strides);

// The same in place, since a Layout is large and nearly all of it is unused.
bool MakeLayout(std::span<const int64_t> sizes, std::span<const int64_t> strides, Layout& layout);

}  // namespace floatscope
