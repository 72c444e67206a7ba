// Autocast's rules, on CUDA and on the CPU. Nothing else in the analyzers asks for a device.
#pragma once

#include "analyzers/graph.h"
#include "proto/report.pb.h"

namespace floatscope {

enum class Policy {
  kNone,     // Types are promoted as usual.
  kLower,    // The operands are cast to the narrow type.
  kWiden,    // To float32.
  kPromote,  // To the widest among them.
  kRefuse,
};

// What autocast does, or would do, with a forward operator.
Policy PolicyOf(const trace::Site& site, bool on_cuda);

// Says so if one of `nodes` ran narrow under the CPU's autocast, and would not under CUDA's.
void AddCudaCaveat(std::span<const Node* const> nodes, report::Finding& finding);

// It ran inside autocast, where CUDA raises an exception for it.
bool CudaAutocastRefuses(const Node& node);

}  // namespace floatscope
