#include "analyzers/layers.h"

#include "cli/formats/formats.h"
#include "cli/reading.h"

namespace floatscope::cli {

absl::Status LayersCommand(const ReadOptions& options, ColorChoice color) {
  const absl::StatusOr<std::filesystem::path> folder = FindTrace(options.folder);
  if (!folder.ok()) return folder.status();
  const absl::StatusOr<report::Layers> layers = MeasureLayers(*folder);
  if (!layers.ok()) return layers.status();
  for (const std::string& loss : layers->losses()) Say("the trace is incomplete: " + loss);
  return WriteResult(options.format == "json"  ? AsJson(*layers)
                     : options.format == "csv" ? LayersAsCsv(*layers)
                                               : LayersAsText(*layers, PaletteFor(options, color)),
                     options.output);
}

}  // namespace floatscope::cli
