// Trace in, report out.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "proto/report.pb.h"

namespace floatscope {

inline constexpr uint32_t kReportSchemaVersion = 1;

absl::StatusOr<report::Report> Diagnose(const std::filesystem::path& folder);

}  // namespace floatscope
