// Single tensors of the operators that were kept, for a reader.
#pragma once

#include "analyzers/graph.h"
#include "analyzers/places.h"
#include "analyzers/selection.h"

namespace floatscope {

// Its type, shape and statistics, and its name if it has one.
report::Tensor TensorOf(const Places& places, const trace::Value& value);

// With all its inputs and outputs.
report::Call CallOf(const ProcessTrace& trace, const Places& places, const Node& node);

// The kept operators that `selection` has. It fails, naming the steps that were kept, if none of
// its steps was.
absl::StatusOr<report::Calls> ListCalls(const std::filesystem::path& folder,
                                        const Selection& selection);

}  // namespace floatscope
