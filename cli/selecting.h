// The flags that choose a part of a trace.
#pragma once

#include "analyzers/selection.h"
#include "cli/commands.h"

namespace floatscope::cli {

absl::StatusOr<Selection> SelectionOf(const SelectOptions& options);

// "A:B" as the first step and the one after the last. Either may be left out.
absl::StatusOr<std::pair<uint32_t, uint32_t>> StepsIn(const std::string& text);

}  // namespace floatscope::cli
