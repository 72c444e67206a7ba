// The instruction sets that the dense kernel is built for, and the choice among them.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "kernels/stats.h"

namespace floatscope::cpu {

// Adds `count` adjacent elements to `stats`, and the squares of the finite ones to `squares` unless
// that is null. `data` needs no alignment.
using DenseKernel = void (*)(const std::byte* data, size_t count, DType dtype, RawStats& stats,
                             double* squares);

struct Target {
  std::string_view name;
  DenseKernel kernel;
};

// The targets that this processor can run, fastest first. Never empty.
std::span<const Target> SupportedTargets();

inline const Target& BestTarget() { return SupportedTargets().front(); }

}  // namespace floatscope::cpu
