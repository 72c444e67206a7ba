// How `run --apply` tells the overlay of each edited file: two variables that end in its number.
#pragma once

namespace floatscope::overlay {

inline constexpr const char* kOriginalVariable = "FLOATSCOPE_ORIGINAL_";
inline constexpr const char* kCopyVariable = "FLOATSCOPE_EDITED_";
inline constexpr int kMaxFiles = 64;

}  // namespace floatscope::overlay
