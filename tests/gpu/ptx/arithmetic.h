// The instructions that touch only registers.
#pragma once

#include <bit>

#include "tests/gpu/ptx/program.h"

namespace floatscope::ptx {

inline constexpr uint32_t kAllLanes = ~0U;

template <typename Visitor>
void ForEachLane(uint32_t lanes, Visitor visit) {
  if (lanes == kAllLanes) {
    for (int lane = 0; lane < kLanes; ++lane) visit(lane);
  } else {
    for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
  }
}

// A warp's registers, and its kernel's constants.
struct Registers {
  Register& operator[](Operand operand) const { return own[operand]; }
  const Register& Read(Operand operand) const {
    return operand < 0 ? constants[~operand] : own[operand];
  }

  Register* own;
  const Register* constants;
};

// For an Op before kLoad.
void Compute(const Instruction& instruction, uint32_t lanes, Registers registers);

}  // namespace floatscope::ptx
