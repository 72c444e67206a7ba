#include "kernels/layout.h"

#include <algorithm>

namespace floatscope {
namespace {

bool MakeDense(int64_t count, Layout& layout) {
  layout.rank = 1;
  layout.axes[0] = {count, 1};
  layout.count = layout.extent = count;
  return true;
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

bool MakeLayout(std::span<const int64_t> sizes, std::span<const int64_t> strides, Layout& layout) {
  if (sizes.size() != strides.size()) return false;
  int64_t adjacent = 1;
  bool is_contiguous = true;  // Nearly every tensor is, and this way has no branch to mispredict.
  for (size_t i = sizes.size(); i-- > 0;) {
    is_contiguous &= strides[i] == adjacent && sizes[i] > 0;
    is_contiguous &= !__builtin_mul_overflow(adjacent, sizes[i], &adjacent);
  }
  if (is_contiguous) return MakeDense(adjacent, layout);
  if (std::find(sizes.begin(), sizes.end(), 0) != sizes.end()) return MakeDense(0, layout);

  layout.rank = 0;
  layout.count = layout.extent = 1;
  for (size_t i = sizes.size(); i-- > 0;) {
    if (sizes[i] < 0 || strides[i] < 0) return false;
    if (sizes[i] == 1 || strides[i] == 0) continue;
    int64_t reach = 0;
    if (layout.rank == Layout::kMaxAxes ||
        __builtin_mul_overflow(layout.count, sizes[i], &layout.count) ||
        __builtin_mul_overflow(sizes[i] - 1, strides[i], &reach) ||
        __builtin_add_overflow(layout.extent, reach, &layout.extent)) {
      return false;
    }
    int at = layout.rank++;
    for (; at > 0 && layout.axes[at - 1].stride > strides[i]; --at) {
      layout.axes[at] = layout.axes[at - 1];
    }
    layout.axes[at] = {sizes[i], strides[i]};
  }
  if (layout.rank == 0) return MakeDense(1, layout);
  Coalesce(layout);
  return true;
}

std::optional<Layout> MakeLayout(std::span<const int64_t> sizes, std::span<const int64_t> strides) {
  Layout layout;
  return MakeLayout(sizes, strides, layout) ? std::optional(layout) : std::nullopt;
}

}  // namespace floatscope
