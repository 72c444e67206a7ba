// The memory of the pretend devices, and the host memory that is pinned for them.
#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <memory>

#include "tests/gpu/ptx/executor.h"

namespace floatscope::fake {

class Memory final : public ptx::GlobalMemory {
 public:
  // No process can have this bit in an address, so the host faults if it reads a device's.
  static constexpr uint64_t kDeviceBit = uint64_t{1} << 62;

  struct Allocation {
    size_t bytes;
    int device;
    void* stream;  // On which it was allocated.
    bool is_pinned;
  };

  uint64_t Allocate(int device, size_t bytes, void* stream, bool zeroed);
  void Free(uint64_t address);
  uint64_t Pin(int device, void* memory, size_t bytes);
  // False if it was not pinned.
  bool Unpin(void* memory);
  // Null unless the address is the start of one.
  const Allocation* Find(uint64_t address) const;
  static std::byte* TwinOf(uint64_t address);

  // A kernel runs between these two. Its writes to the host arrive later, in any order.
  void BeginKernel(int device);
  void Read(uint64_t address, std::span<std::byte> bytes) override;
  void Write(uint64_t address, std::span<const std::byte> bytes) override;
  void EndKernel(std::mt19937& random);

  // Unless `all`, only what has waited long enough; and the last kernel's writes stay half done.
  void DeliverWrites(bool all);

 private:
  struct PendingWrite {
    std::byte* to;
    std::vector<std::byte> bytes;
  };
  struct Delivery {
    std::chrono::steady_clock::time_point due;
    std::vector<PendingWrite> writes;
  };

  const Allocation& Check(uint64_t address, size_t bytes);

  std::map<uint64_t, Allocation> allocations_;
  const std::pair<const uint64_t, Allocation>* last_used_ = nullptr;
  int device_ = 0;
  std::vector<PendingWrite> written_;
  std::deque<Delivery> deliveries_;
};

}  // namespace floatscope::fake
