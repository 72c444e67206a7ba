// The details of a tensor in host memory.
#pragma once

#include "kernels/exponents.h"
#include "kernels/layout.h"
#include "kernels/stats.h"

namespace floatscope::cpu {

// `stats` are the tensor's own, and spare the search for what is not there.
Details Inspect(const void* data, const Layout& layout, DType dtype, const RawStats& stats);

// Adds those of the first element that is not finite, if there is one.
void ReadOperands(const Operands& operands, Details& details);

Exponents CountExponents(const void* data, const Layout& layout, DType dtype);

}  // namespace floatscope::cpu
