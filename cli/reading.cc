#include "cli/reading.h"

#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "cli/formats/formats.h"
#include "cli/run_folders.h"
#include "proto/trace_folder.h"

namespace floatscope::cli {

absl::StatusOr<std::filesystem::path> FindTrace(const std::string& given) {
  absl::StatusOr<std::filesystem::path> folder = ChooseRun(given);
  const auto files = folder.ok() ? ListTraceFiles(*folder) : folder.status();
  if (files.ok() && !files->empty()) return folder;
  if (!files.ok() && !absl::IsNotFound(files.status())) return files.status();
  return absl::NotFoundError(
      absl::StrCat(files.ok() ? folder->string() + " holds no trace" : files.status().message(),
                   "; name a trace folder, or make one with `floatscope run -- COMMAND`"));
}

Palette PaletteFor(const ReadOptions& options, ColorChoice color) {
  return {color, options.output.empty() ? STDOUT_FILENO : -1};
}

absl::Status WriteReport(const report::Report& report, const std::filesystem::path& folder,
                         const ReadOptions& options, ColorChoice color) {
  const std::string& format = options.format;
  return WriteResult(format == "json"       ? AsJson(report)
                     : format == "markdown" ? ReportAsMarkdown(report, folder)
                     : format == "sarif"    ? ReportAsSarif(report)
                     : format == "junit"    ? ReportAsJunit(report)
                                         : ReportAsText(report, folder, PaletteFor(options, color)),
                     options.output);
}

}  // namespace floatscope::cli
