#include "analyzers/layers.h"

#include "cli/formats/formats.h"
#include "cli/reading.h"

namespace floatscope::cli {

absl::Status LayersCommand(const ReadOptions& options, ColorChoice color) {
  return ReadAndWrite(options, color, MeasureLayers,
                      [&](const report::Layers& layers, const auto& /*folder*/, Palette palette) {
                        for (const std::string& loss : layers.losses())
                          Say("the trace is incomplete: " + loss);
                        if (options.format == "json") return AsJson(layers);
                        return options.format == "csv" ? LayersAsCsv(layers)
                                                       : LayersAsText(layers, palette);
                      });
}

}  // namespace floatscope::cli
