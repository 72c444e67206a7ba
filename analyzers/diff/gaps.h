// How far apart two processes are, at each place and step that both recorded.
#pragma once

#include "analyzers/diff/align.h"

namespace floatscope {

struct Gap {
  enum Of { kRange, kZeros, kNonFinite, kLoss, kSkip, kRate, kGradientNorm };

  // For kRange and kNonFinite, a tensor's ends. For the others, both are the one number that is
  // compared.
  struct Span {
    double min = 0;
    double max = 0;
  };

  Of of;
  uint32_t step;
  uint32_t steps;           // More than 1 where a run has only a wider window.
  const trace::Site* site;  // In the second run.
  Span a;
  Span b;
  double distance;  // As a share of the larger magnitude.
};

// Calls `visit` with each gap that is not 0, pair by pair and in order of steps.
void ForEachGap(const Side& a, const Side& b, const Alignment& alignment,
                absl::FunctionRef<void(const Gap&)> visit);

}  // namespace floatscope
