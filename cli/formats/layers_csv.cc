#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "cli/formats/formats.h"

namespace floatscope::cli {
namespace {

std::string Cell(std::string text) {
  // A spreadsheet would take these for the start of a formula.
  if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, "'");
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  return absl::StrCat("\"", absl::StrReplaceAll(text, {{"\"", "\"\""}}), "\"");
}

}  // namespace

std::string LayersAsCsv(const report::Layers& layers) {
  std::string csv =
      "module,root,type,dtype,max_abs,headroom_bits,step,rank,op,file,line,inf_values,nan_values\n";
  for (const report::Layer& layer : layers.layers()) {
    absl::StrAppendFormat(&csv, "%s,%s,%s,%s,%.9g,%.4f,%d,%d,%s,%s,%d,%.0f,%.0f\n",
                          Cell(layer.module()), Cell(layer.root()), Cell(layer.type()),
                          layer.dtype(), layer.max_abs(), layer.headroom_bits(), layer.step(),
                          layer.rank(), Cell(layer.op()), Cell(layer.source().file()),
                          layer.source().line(), layer.inf_values(), layer.nan_values());
  }
  return csv;
}

}  // namespace floatscope::cli
