// The range and headroom of each module.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "proto/report.pb.h"

namespace floatscope {

// Least headroom first; in model order where that is equal.
absl::StatusOr<report::Layers> MeasureLayers(const std::filesystem::path& folder);

}  // namespace floatscope
