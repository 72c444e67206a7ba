// What the subcommands that read a trace share.
#pragma once

#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "cli/commands.h"
#include "cli/run_folders.h"

namespace floatscope::cli {

// Writes `format(*analyze(folder), folder, palette)` where the options say.
template <typename Analyze, typename Format>
absl::Status ReadAndWrite(const ReadOptions& options, ColorChoice color, Analyze analyze,
                          Format format) {
  const auto with_way_out = [](const absl::Status& status) {
    if (!absl::IsNotFound(status)) return status;
    return absl::NotFoundError(absl::StrCat(
        status.message(), "; name a trace folder, or make one with `floatscope run -- COMMAND`"));
  };
  const absl::StatusOr<std::filesystem::path> folder = ChooseRun(options.folder);
  if (!folder.ok()) return with_way_out(folder.status());
  const auto result = analyze(*folder);
  if (!result.ok()) return with_way_out(result.status());
  const Palette palette(color, options.output.empty() ? STDOUT_FILENO : -1);
  return WriteResult(format(*result, *folder, palette), options.output);
}

}  // namespace floatscope::cli
