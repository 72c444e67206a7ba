#include <array>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "analyzers/words.h"
#include "cli/formats/formats.h"

namespace floatscope::cli {
namespace {

using Row = std::array<std::string, 8>;
constexpr size_t kFirstNumber = 3;  // Columns from here on are aligned right.

size_t Characters(const std::string& utf8) {
  return std::count_if(utf8.begin(), utf8.end(), [](char c) { return (c & 0xc0) != 0x80; });
}

std::string CountOrDash(double count) {
  return count == 0 ? "-" : Grouped(static_cast<uint64_t>(count));
}

Row RowOf(const report::Layer& layer, bool several_roots) {
  std::string name = layer.module();
  if (name.empty() || several_roots)
    name = absl::StrCat(layer.root(), name.empty() ? "" : ".", name);
  const double bits = layer.headroom_bits();
  return {Printable(name),
          Printable(layer.type()),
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
  std::vector<Row> rows = {
      {"module", "type", "dtype", "max |x|", "headroom", "at step", "inf", "NaN"}};
  for (const report::Layer& layer : list) rows.push_back(RowOf(layer, several_roots));

  std::array<size_t, std::tuple_size_v<Row>> widths{};
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], Characters(row[i]));
  }
  std::string text;
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - Characters(row[i]), ' ');
      absl::StrAppend(&line, i == 0 ? "" : "  ",
                      i < kFirstNumber ? row[i] + padding : padding + row[i]);
    }
    absl::StrAppend(&text, text.empty() ? palette.Bold(line) : line, "\n");
  }
  return text;
}

}  // namespace floatscope::cli
