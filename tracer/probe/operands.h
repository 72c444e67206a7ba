// Lines the inputs of an elementwise operator up with its output.
#pragma once

#include <span>

#include "tracer/probe/view.h"

namespace floatscope::probe {

// Asks the scan of `view`, which is of `output`, for the inputs at its first bad element. It leaves
// out an input that the output has overwritten, and one that is on another device.
void WishForOperands(const FloatscopeTensor& output, std::span<const FloatscopeTensor> inputs,
                     View& view);

}  // namespace floatscope::probe
