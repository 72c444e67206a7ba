#include "tracer/probe/view.h"

#include <algorithm>

#include "tracer/probe/tuple_map.h"

namespace floatscope::probe {
namespace {

// As MakeLayout does.
void PutAxesInOrder(const FloatscopeTensor& tensor,
                    std::array<uint8_t, wire::Value::kMaxRank>& order) {
  int used = 0;
  for (uint32_t axis = tensor.rank; axis-- > 0;) {
    if (tensor.sizes[axis] == 1 || tensor.strides[axis] == 0) continue;
    int at = used++;
    for (; at > 0 && tensor.strides[order[at - 1] - 1] > tensor.strides[axis]; --at) {
      order[at] = order[at - 1];
    }
    order[at] = axis + 1;
  }
}

}  // namespace

std::optional<View> View::Of(const FloatscopeTensor& tensor) {
  const auto dtype = static_cast<DType>(tensor.dtype);
  const int64_t bytes = FormatOf(dtype).bytes;
  const int64_t capacity = static_cast<int64_t>(tensor.storage_bytes) / bytes;
  const auto layout = MakeLayout({tensor.sizes, tensor.rank}, {tensor.strides, tensor.rank});
  if (!layout || layout->count == 0 || tensor.storage_data == nullptr || tensor.offset < 0 ||
      layout->extent > capacity - tensor.offset) {
    return std::nullopt;
  }
  View view{
      .storage = tensor.storage,
      .storage_data = static_cast<const std::byte*>(tensor.storage_data),
      .storage_bytes = capacity * bytes,
      .region = {tensor.offset * bytes, (tensor.offset + layout->extent) * bytes, 0, dtype},
      .layout = *layout,
      .value = {.use = {.argument = tensor.argument, .element = tensor.element}, .dtype = dtype}};
  for (int i = 0; i < layout->rank && !layout->dense(); ++i) {
    view.region.gaps = Mix(Mix(view.region.gaps, layout->axes[i].size), layout->axes[i].stride) | 1;
  }
  view.value.stats.count = layout->count;
  view.value.rank = std::min<uint32_t>(tensor.rank, wire::Value::kMaxRank);
  std::copy_n(tensor.sizes, view.value.rank, view.value.shape.begin());
  view.value.dense = layout->dense() ? 1 : 0;
  if (tensor.rank <= wire::Value::kMaxRank) PutAxesInOrder(tensor, view.value.order);
  return view;
}

}  // namespace floatscope::probe
