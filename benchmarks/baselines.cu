// What gpu_kernel.py compares the statistics kernel with. It is built on the machine that has the
// GPU. Each function launches on device 0, and returns a cudaError_t.

#include <cstdint>
#include <cub/device/device_reduce.cuh>

#include "kernels/formats.h"

namespace {

constexpr int kThreads = 512;
constexpr int kBlocksPerMultiprocessor = 4;
constexpr size_t kWorkspaceBytes = 1 << 20;

// The result is all but never stored; it only keeps the loads from being optimised away.
__global__ void LoadOnly(const uint4* __restrict__ vectors, size_t count, uint32_t* sink) {
  uint32_t folded = 0;
#pragma unroll 4
  for (size_t i = size_t{blockIdx.x} * kThreads + threadIdx.x; i < count;
       i += size_t{gridDim.x} * kThreads) {
    const uint4 vector = vectors[i];
    folded ^= vector.x ^ vector.y ^ vector.z ^ vector.w;
  }
  if (folded == 0x12345678) *sink = folded;
}

// The first 256 bytes are for a result.
char* Workspace() {
  static char* memory = [] {
    char* allocated = nullptr;
    cudaMalloc(&allocated, kWorkspaceBytes);
    return allocated;
  }();
  return memory;
}

template <typename Bits>
cudaError_t CubMax(uint64_t data, int64_t bytes, cudaStream_t stream) {
  size_t room = kWorkspaceBytes - 256;
  return cub::DeviceReduce::Max(Workspace() + 256, room, reinterpret_cast<const Bits*>(data),
                                reinterpret_cast<Bits*>(Workspace()),
                                static_cast<int>(bytes / sizeof(Bits)), stream);
}

}  // namespace

extern "C" int load_only(uint64_t data, int64_t bytes, int /*dtype*/, cudaStream_t stream) {
  static int multiprocessors = 0;
  if (multiprocessors == 0) {
    cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
  }
  LoadOnly<<<multiprocessors * kBlocksPerMultiprocessor, kThreads, 0, stream>>>(
      reinterpret_cast<const uint4*>(data), bytes / sizeof(uint4),
      reinterpret_cast<uint32_t*>(Workspace()));
  return cudaGetLastError();
}

// One statistic only: the greatest of the raw bits.
extern "C" int cub_max(uint64_t data, int64_t bytes, int dtype, cudaStream_t stream) {
  switch (floatscope::FormatOf(static_cast<floatscope::DType>(dtype)).bytes) {
    case 1:
      return CubMax<uint8_t>(data, bytes, stream);
    case 2:
      return CubMax<uint16_t>(data, bytes, stream);
    default:
      return CubMax<uint32_t>(data, bytes, stream);
  }
}
