// Blind spots that the user should hear of at once. The recorder says each once, however many ranks
// send it, and notes it in the trace.
#pragma once

#include <string>

#include "tracer/wire/channel.h"

namespace floatscope::probe {

inline constexpr int kNoticePatienceSeconds = 2;

inline void Notice(const std::string& text) {
  wire::Request({wire::kNotice, text, "0"}, kNoticePatienceSeconds);
}

// For one that leaves the trace incomplete.
inline void NoticeLoss(const std::string& text) {
  wire::Request({wire::kNotice, text, "1"}, kNoticePatienceSeconds);
}

}  // namespace floatscope::probe
