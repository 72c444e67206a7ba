// Takes the place of device.cc in a build without nvcc.

#include "tracer/cuda/device.h"

namespace floatscope::cuda {

std::unique_ptr<Device> Device::Open(int /*ordinal*/) {
  throw Failure(
      "floatscope was built without nvcc; build it again with `pip install .`, which brings one");
}

}  // namespace floatscope::cuda
