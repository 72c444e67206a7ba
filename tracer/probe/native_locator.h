// Positions in a program that has no Python, from the machine's stack.
#pragma once

#include <mutex>
#include <unordered_map>

#include "tracer/probe/emitter.h"
#include "tracer/probe/locator.h"
#include "tracer/probe/tuple_map.h"

namespace floatscope::probe {

// It records addresses. The recorder turns them into lines, outside the user's process.
class NativeLocator final : public Locator {
 public:
  NativeLocator(std::mutex& mutex, Emitter& emitter) : mutex_(mutex), emitter_(emitter) {}

  Position Locate() override;

 private:
  struct Code {
    std::string object;  // Empty for the frames of torch, the runtime and floatscope.
    uint64_t address = 0;
    bool is_optimizer_step = false;
    bool is_autograd_engine = false;
  };

  static Code Identify(uintptr_t address);

  std::mutex& mutex_;
  Emitter& emitter_;
  std::unordered_map<uintptr_t, Code> code_;
  TupleMap<2, uint32_t> frames_;
};

}  // namespace floatscope::probe
