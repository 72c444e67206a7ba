#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <unordered_map>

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

// A map whose key is a few ids or addresses.
template <size_t kWords, typename Mapped>
using TupleMap = std::unordered_map<std::array<uint64_t, kWords>, Mapped, TupleHash>;

}  // namespace floatscope::probe
