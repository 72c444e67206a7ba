#include "kernels/layout.h"

#include <algorithm>

namespace floatscope {
namespace {

Layout Dense(int64_t count) {
  Layout layout;
  layout.rank = 1;
  layout.axes[0] = {count, 1};
  layout.count = layout.extent = count;
  return layout;
}

// Joins each axis to the one before it when together they step evenly.
void Coalesce(Layout& layout) {
  int last = 0;
  for (int i = 1; i < layout.rank; ++i) {
    Layout::Axis& inner = layout.axes[last];
    if (layout.axes[i].stride - inner.stride == (inner.size - 1) * inner.stride) {
      inner.size *= layout.axes[i].size;
    } else {
      layout.axes[++last] = layout.axes[i];
    }
  }
  layout.rank = last + 1;
}

}  // namespace

std::optional<Layout> MakeLayout(std::span<const int64_t> sizes, std::span<const int64_t> strides) {
  if (sizes.size() != strides.size()) return std::nullopt;
  if (std::find(sizes.begin(), sizes.end(), 0) != sizes.end()) return Dense(0);

  Layout layout;
  layout.count = layout.extent = 1;
  for (size_t i = sizes.size(); i-- > 0;) {
    if (sizes[i] < 0 || strides[i] < 0) return std::nullopt;
    if (sizes[i] == 1 || strides[i] == 0) continue;
    int64_t reach = 0;
    if (layout.rank == Layout::kMaxAxes ||
        __builtin_mul_overflow(layout.count, sizes[i], &layout.count) ||
        __builtin_mul_overflow(sizes[i] - 1, strides[i], &reach) ||
        __builtin_add_overflow(layout.extent, reach, &layout.extent)) {
      return std::nullopt;
    }
    int at = layout.rank++;
    for (; at > 0 && layout.axes[at - 1].stride > strides[i]; --at) {
      layout.axes[at] = layout.axes[at - 1];
    }
    layout.axes[at] = {sizes[i], strides[i]};
  }
  if (layout.rank == 0) return Dense(1);
  Coalesce(layout);
  return layout;
}

}  // namespace floatscope
