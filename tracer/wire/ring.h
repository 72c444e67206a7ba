// A ring of byte records in memory that one probe and the recorder share.
//
// The writer never waits, so a stalled or dead recorder cannot stall training. A record becomes
// visible only when it is whole, and the memory outlives the writer, so a killed process loses
// nothing that it had finished.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

namespace floatscope::wire {

inline constexpr size_t kRingBytes = size_t{32} << 20;

// A view of zero-filled shared memory, for one writer and one reader.
class Ring {
 public:
  Ring(void* memory, size_t bytes)
      : header_(static_cast<Header*>(memory)),
        data_(static_cast<std::byte*>(memory) + sizeof(Header)),
        capacity_(bytes - sizeof(Header)) {}

  // Of the bytes of some ranges, as one record. Returns false if there is no room.
  template <typename... Ranges>
  bool Push(const Ranges&... parts) {
    const size_t bytes = (std::span(parts).size_bytes() + ...);
    const auto size = static_cast<uint32_t>(bytes);
    const uint64_t end = position_ + sizeof(size) + bytes;
    if (end - other_end_ > capacity_) {
      other_end_ = header_->read.load(std::memory_order_acquire);
      if (end - other_end_ > capacity_) return false;
    }
    CopyIn(std::span<const uint32_t, 1>(&size, 1));
    (CopyIn(std::span(parts)), ...);
    header_->written.store(position_, std::memory_order_release);
    // The next record's lines are in no cache, and the mutex that follows waits for every store.
    for (size_t ahead = kLineBytes;
         ahead <= kLinesAhead * kLineBytes && offset_ + ahead < capacity_; ahead += kLineBytes) {
      __builtin_prefetch(data_ + offset_ + ahead, 1);
    }
    return true;
  }

  enum class Popped { kRecord, kEmpty, kCorrupt };

  // Copies the record out, so that the writer cannot change it while it is parsed.
  Popped Pop(std::vector<std::byte>& record) {
    if (other_end_ == position_) other_end_ = header_->written.load(std::memory_order_acquire);
    const uint64_t available = other_end_ - position_;
    uint32_t size = 0;
    if (available == 0) return Popped::kEmpty;
    if (available < sizeof(size) || available > capacity_) return Popped::kCorrupt;
    CopyOut(&size, sizeof(size));
    if (size == 0 || size > available - sizeof(size)) return Popped::kCorrupt;
    record.resize(size);
    CopyOut(record.data(), size);
    header_->read.store(position_, std::memory_order_release);
    return Popped::kRecord;
  }

  void CountDrop() { header_->dropped.fetch_add(1, std::memory_order_relaxed); }
  uint64_t dropped() const { return header_->dropped.load(std::memory_order_relaxed); }

 private:
  static constexpr size_t kLineBytes = 64;
  static constexpr size_t kLinesAhead = 8;

  // Positions count bytes since the start, and never wrap.
  struct Header {
    alignas(128) std::atomic<uint64_t> written;
    alignas(128) std::atomic<uint64_t> read;
    alignas(128) std::atomic<uint64_t> dropped;
  };

  template <typename Item, size_t kExtent>
  void CopyIn(std::span<Item, kExtent> items) {
    const auto bytes = std::as_bytes(items);
    if (bytes.empty()) return;
    const size_t room = capacity_ - offset_;
    if (bytes.size() <= room) {
      std::memcpy(data_ + offset_, bytes.data(), bytes.size());
    } else {
      CopyAcrossTheEnd(bytes, room);
    }
    Advance(bytes.size());
  }

  [[gnu::noinline]] void CopyAcrossTheEnd(std::span<const std::byte> bytes, size_t room) {
    std::memcpy(data_ + offset_, bytes.data(), room);
    std::memcpy(data_, bytes.data() + room, bytes.size() - room);
  }

  void CopyOut(void* to, size_t size) {
    const size_t first = std::min(size, capacity_ - offset_);
    std::memcpy(to, data_ + offset_, first);
    std::memcpy(static_cast<std::byte*>(to) + first, data_, size - first);
    Advance(size);
  }

  void Advance(size_t size) {
    position_ += size;
    offset_ += size;
    if (offset_ >= capacity_) offset_ -= capacity_;
  }

  Header* header_;
  std::byte* data_;
  size_t capacity_;
  uint64_t position_ = 0;   // This end's.
  size_t offset_ = 0;       // position_ % capacity_
  uint64_t other_end_ = 0;  // As last loaded: loading it takes the other core's cache line.
};

}  // namespace floatscope::wire
