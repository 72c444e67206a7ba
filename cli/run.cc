#include <unistd.h>

#include <cstdio>

#include "analyzers/diagnose.h"
#include "cli/formats/formats.h"
#include "cli/reading.h"
#include "cli/tracing.h"

namespace floatscope::cli {

int RunCommand(const RunOptions& options, ColorChoice color) {
  const absl::StatusOr<Traced> traced = Trace(options, color);
  if (!traced.ok()) {
    Say(std::string(traced.status().message()));
    return ExitStatusOf(traced.status());
  }
  ShowProgressOfReads();
  const absl::StatusOr<report::Report> report = Diagnose(traced->folder);
  if (report.ok()) {
    const std::string text = ReportAsText(*report, traced->folder, Palette(color, STDERR_FILENO));
    std::fprintf(stderr, "\n%s", text.c_str());
  } else {
    Say(std::string(report.status().message()));
  }
  return traced->stopped ? 1 : Mirror(traced->ending);
}

}  // namespace floatscope::cli
