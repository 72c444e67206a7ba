// The range and headroom of each module.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "analyzers/facts.h"

namespace floatscope {

// Least headroom first; in model order where that is equal.
report::Layer LayerOf(const Facts& facts, const trace::Site& site, trace::DType dtype,
                      double max_abs, uint32_t step);

absl::StatusOr<report::Layers> MeasureLayers(const std::filesystem::path& folder);

}  // namespace floatscope
