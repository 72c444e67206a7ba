// Where CUDA's autocast differs from the CPU's. Nothing else in the analyzers asks for a device.
#pragma once

#include "analyzers/graph.h"
#include "proto/report.pb.h"

namespace floatscope {

// Says so if one of `nodes` ran narrow under the CPU's autocast, and would not under CUDA's.
void AddCudaCaveat(std::span<const Node* const> nodes, report::Finding& finding);

// It ran inside autocast, where CUDA raises an exception for it.
bool CudaAutocastRefuses(const Node& node);

}  // namespace floatscope
