// How findings spell numbers, counts and lists.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace floatscope {

// "0.0312", "412", "35712", "1.2e9", "inf", "NaN".
std::string Number(double value);

// "41,230".
std::string Grouped(uint64_t count);

// "1 step", "41,230 tensors". `plural` is needed where an "s" will not do.
std::string Counted(uint64_t count, const std::string& noun, const std::string& plural = "");

// "a", "a and b", "a, b and c"; past `most` items, "a, b and 7 more".
std::string Listed(const std::vector<std::string>& items, size_t most = 4);

}  // namespace floatscope
