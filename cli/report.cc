#include "analyzers/diagnose.h"
#include "cli/formats/formats.h"
#include "cli/reading.h"

namespace floatscope::cli {

absl::Status ReportCommand(const ReadOptions& options, ColorChoice color) {
  return ReadAndWrite(options, color, Diagnose,
                      [&](const report::Report& report, const auto& folder, Palette palette) {
                        return options.format == "json" ? AsJson(report)
                                                        : ReportAsText(report, folder, palette);
                      });
}

}  // namespace floatscope::cli
