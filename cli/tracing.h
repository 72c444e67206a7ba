// Runs a command under the tracer, with the recorder in this process.
#pragma once

#include "cli/child.h"
#include "cli/commands.h"

namespace floatscope::cli {

struct Traced {
  std::filesystem::path folder;
  Ending ending;
  bool stopped;  // By --stop-on-error or --max-steps.
};

// It fails only if the command did not start; ExitStatusOf gives the status for that. Call it once.
absl::StatusOr<Traced> Trace(const RunOptions& options, ColorChoice color);

}  // namespace floatscope::cli
