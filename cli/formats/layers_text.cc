#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "analyzers/words.h"
#include "cli/formats/formats.h"

namespace floatscope::cli {
namespace {

std::string CountOrDash(double count) {
  return count == 0 ? "-" : Grouped(static_cast<uint64_t>(count));
}

std::vector<std::string> RowOf(const report::Layer& layer, bool several_roots) {
  std::string name = layer.module();
  if (name.empty() || several_roots)
    name = absl::StrCat(layer.root(), name.empty() ? "" : ".", name);
  const double bits = layer.headroom_bits();
  return {name,
          layer.type(),
          layer.dtype(),
          Number(layer.max_abs()),
          std::isinf(bits) ? "-" : absl::StrFormat("%.1f bits", bits),
          absl::StrCat(layer.step()),
          CountOrDash(layer.inf_values()),
          CountOrDash(layer.nan_values())};
}

}  // namespace

std::string LayersAsText(const report::Layers& layers, Palette palette) {
  const auto& list = layers.layers();
  if (list.empty()) return "no operator of this trace ran in the forward pass of an nn.Module\n";
  const bool several_roots = std::any_of(
      list.begin(), list.end(), [&](const auto& layer) { return layer.root() != list[0].root(); });
  Table table{{"module", "type", "dtype", "max |x|", "headroom", "at step", "inf", "NaN"}, 3};
  for (const report::Layer& layer : list) table.rows.push_back(RowOf(layer, several_roots));
  return TableAsText(table, palette);
}

}  // namespace floatscope::cli
