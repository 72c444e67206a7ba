// The compiled forms of the statistics kernel that this build embeds.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace floatscope::cuda {

struct Image {
  int architecture;  // 90 for compute capability 9.0.
  bool is_ptx;
  std::string_view bytes;
};

// Empty in a build without nvcc. Oldest architecture first.
std::span<const Image> Images();

// The images that a device can run, best first: machine code, then PTX for its driver to compile.
// `driver_version` is as cuDriverGetVersion gives it.
std::vector<std::string> ImagesFor(int architecture, int driver_version);

}  // namespace floatscope::cuda
