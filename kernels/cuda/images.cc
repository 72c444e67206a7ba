#include "kernels/cuda/images.h"

namespace floatscope::cuda {
namespace {

// A driver refuses PTX of a later version than it knows, whatever is in it. The kernel uses nothing
// that CUDA 12.0 lacked, so a build by CUDA 13 can still serve the drivers of CUDA 12.
std::string AsPtxOfCuda12(std::string_view ptx) {
  constexpr std::string_view kDirective = "\n.version ";
  std::string text(ptx);
  const size_t start = text.find(kDirective) + kDirective.size();
  return text.replace(start, text.find('\n', start) - start, "8.0");
}

}  // namespace

std::vector<std::string> ImagesFor(int architecture, int driver_version) {
  const Image* code = nullptr;
  const Image* ptx = nullptr;
  for (const Image& image : Images()) {
    if (image.architecture > architecture) continue;
    if (image.is_ptx) ptx = &image;
    if (!image.is_ptx && image.architecture / 10 == architecture / 10) code = &image;
  }
  std::vector<std::string> images;
  if (code != nullptr && driver_version / 1000 >= FLOATSCOPE_NVCC_MAJOR) {
    images.emplace_back(code->bytes);
  }
  if (ptx != nullptr) images.push_back(AsPtxOfCuda12(ptx->bytes));
  return images;
}

}  // namespace floatscope::cuda
