#pragma once

#include <tsl/robin_map.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace floatscope::probe {

constexpr uint64_t Mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 32);
}

struct TupleHash {
  template <size_t kWords>
  size_t operator()(const std::array<uint64_t, kWords>& key) const noexcept {
    uint64_t hash = kWords;
    for (const uint64_t word : key) hash = Mix(hash, word);
    return hash;
  }
};

// Not the array's own, which calls memcmp.
struct TupleEqual {
  template <size_t kWords>
  bool operator()(const std::array<uint64_t, kWords>& a,
                  const std::array<uint64_t, kWords>& b) const noexcept {
    uint64_t difference = 0;
    for (size_t i = 0; i < kWords; ++i) difference |= a[i] ^ b[i];
    return difference == 0;
  }
};

struct PointerHash {
  size_t operator()(const void* key) const noexcept {
    return Mix(0, reinterpret_cast<uintptr_t>(key));
  }
};

// These are flat, so an insertion moves the entries.
template <typename Pointer, typename Mapped>
using PointerMap = tsl::robin_map<Pointer, Mapped, PointerHash>;

// Its key is a few ids or addresses.
template <size_t kWords, typename Mapped>
using TupleMap = tsl::robin_map<std::array<uint64_t, kWords>, Mapped, TupleHash, TupleEqual>;

}  // namespace floatscope::probe
