// The output formats. Each has its own file.
#pragma once

#include <filesystem>
#include <string>

#include "cli/terminal.h"
#include "proto/json.h"
#include "proto/report.pb.h"

namespace floatscope::cli {

std::string FindingAsText(const report::Finding& finding, bool with_rank, bool in_full,
                          Palette palette);

// `folder` holds the trace, and is named in the command to run next.
std::string ReportAsText(const report::Report& report, const std::filesystem::path& folder,
                         Palette palette);

std::string LayersAsText(const report::Layers& layers, Palette palette);
std::string LayersAsCsv(const report::Layers& layers);

}  // namespace floatscope::cli
