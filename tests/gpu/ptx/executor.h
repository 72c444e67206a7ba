// Runs a kernel's grid on the CPU, and faults on what a GPU would let pass only by luck: a
// misaligned or stray access, a race on shared memory, or a read of it before any write.
//
// It knows nothing of time, nor of the order in which a GPU makes writes visible.
#pragma once

#include <cstddef>
#include <random>
#include <span>

#include "tests/gpu/ptx/program.h"

namespace floatscope::ptx {

// These throw a Fault unless the bytes lie within one allocation.
class GlobalMemory {
 public:
  virtual ~GlobalMemory() = default;
  virtual void Read(uint64_t address, std::span<std::byte> bytes) = 0;
  virtual void Write(uint64_t address, std::span<const std::byte> bytes) = 0;
};

struct Grid {
  uint32_t blocks;
  uint32_t threads;
};

// Summed over the threads.
struct Counts {
  uint64_t instructions = 0;
  uint64_t global_loads = 0;
  uint64_t global_bytes_loaded = 0;
};

// `random` decides the order of blocks and of warps. Several blocks are under way at once.
void Execute(const Kernel& kernel, Grid grid, std::span<const std::byte> parameters,
             GlobalMemory& memory, std::mt19937& random, Counts& counts);

}  // namespace floatscope::ptx
