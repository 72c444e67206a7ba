// The memory that one probe, its GPUs and the recorder share. It starts as zeros, and the parts of
// GPUs that are not used are never touched, so they cost nothing.
#pragma once

#include <array>
#include <atomic>

#include "kernels/cuda/launches.h"
#include "tracer/wire/ring.h"

namespace floatscope::wire {

inline constexpr int kMaxGpus = 16;

// A GPU writes results here, and the recorder reads them: the traced process never does, so it
// never waits, and what a GPU has finished survives a kill.
struct GpuMemory {
  cuda::Rings rings;
  // The recorder has done with the ordinary tickets before this one.
  std::atomic<uint32_t> released;
  // Results that are not there yet will never come.
  std::atomic<bool> failed;
  // Memory is pinned in whole pages, of up to 64 KiB, and no page can be pinned twice.
  std::array<std::byte, (1 << 16) - 8> padding;
};
static_assert(sizeof(GpuMemory) % (1 << 16) == 0);

// What the recorder asks of a probe that scans only some steps.
struct Requests {
  static constexpr size_t kMaxSites = 64;
  struct Site {
    uint32_t id;
    uint32_t op;
  };

  std::atomic<uint32_t> alarms;  // When it grows, all steps are scanned for a while.
  std::atomic<uint32_t> site_count;
  std::array<Site, kMaxSites> sites;  // To be scanned in every step.
};

struct SharedMemory {
  std::array<std::byte, kRingBytes> ring;
  std::array<GpuMemory, kMaxGpus> gpus;
  Requests requests;
};

}  // namespace floatscope::wire
