#include "tests/gpu/doubles/memory.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace floatscope::fake {
namespace {

constexpr size_t kAlignment = 256;
constexpr auto kLatency = std::chrono::milliseconds(15);

}  // namespace

uint64_t Memory::Allocate(int device, size_t bytes, void* stream, bool zeroed) {
  // Zeroed memory is never freed, and its pages need not be touched.
  const size_t padded = (bytes / kAlignment + 1) * kAlignment;
  void* twin = zeroed ? std::calloc(padded, 1)
                      : std::memset(std::aligned_alloc(kAlignment, padded), 0xff, padded);
  const uint64_t address = reinterpret_cast<uintptr_t>(twin) | kDeviceBit;
  allocations_[address] = {bytes, device, stream, false};
  return address;
}

void Memory::Free(uint64_t address) {
  last_used_ = nullptr;
  if (allocations_.erase(address) != 0) std::free(TwinOf(address));
}

uint64_t Memory::Pin(int device, void* memory, size_t bytes) {
  const uint64_t address = reinterpret_cast<uintptr_t>(memory) | kDeviceBit;
  allocations_[address] = {bytes, device, nullptr, true};
  return address;
}

bool Memory::Unpin(void* memory) {
  last_used_ = nullptr;
  return allocations_.erase(reinterpret_cast<uintptr_t>(memory) | kDeviceBit) != 0;
}

const Memory::Allocation* Memory::Find(uint64_t address) const {
  const auto found = allocations_.find(address);
  return found != allocations_.end() ? &found->second : nullptr;
}

std::byte* Memory::TwinOf(uint64_t address) {
  return reinterpret_cast<std::byte*>(address & ~kDeviceBit);  // NOLINT(performance-no-int-to-ptr)
}

const Memory::Allocation& Memory::Check(uint64_t address, size_t bytes) {
  const auto holds = [&] {
    return last_used_ != nullptr && last_used_->first <= address &&
           address + bytes <= last_used_->first + last_used_->second.bytes;
  };
  if (!holds()) {
    const auto after = allocations_.upper_bound(address);
    last_used_ = after != allocations_.begin() ? &*std::prev(after) : nullptr;
    if (!holds()) throw ptx::Fault("global memory access out of bounds");
  }
  if (last_used_->second.device != device_) throw ptx::Fault("access to another device's memory");
  return last_used_->second;
}

void Memory::BeginKernel(int device) { device_ = device; }

void Memory::Read(uint64_t address, std::span<std::byte> bytes) {
  if (Check(address, bytes.size()).is_pinned) throw ptx::Fault("a read over the bus");
  std::memcpy(bytes.data(), TwinOf(address), bytes.size());
}

void Memory::Write(uint64_t address, std::span<const std::byte> bytes) {
  if (Check(address, bytes.size()).is_pinned) {
    written_.push_back({TwinOf(address), {bytes.begin(), bytes.end()}});
  } else {
    std::memcpy(TwinOf(address), bytes.data(), bytes.size());
  }
}

void Memory::EndKernel(std::mt19937& random) {
  std::shuffle(written_.begin(), written_.end(), random);
  deliveries_.push_back({std::chrono::steady_clock::now() + kLatency, std::exchange(written_, {})});
}

void Memory::DeliverWrites(bool all) {
  const auto now = std::chrono::steady_clock::now();
  const auto is_due = [&](size_t i) {
    return i < deliveries_.size() && (all || deliveries_[i].due <= now);
  };
  while (is_due(0)) {
    std::vector<PendingWrite>& writes = deliveries_.front().writes;
    const size_t left = all || is_due(1) ? 0 : writes.size() / 2;
    for (; writes.size() > left; writes.pop_back()) {
      std::copy(writes.back().bytes.begin(), writes.back().bytes.end(), writes.back().to);
    }
    if (left != 0) return;
    deliveries_.pop_front();
  }
}

}  // namespace floatscope::fake
