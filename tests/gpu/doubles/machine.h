// The state of the driver's double: its memory, and streams whose work is done late.
#pragma once

#include <cuda.h>

#include <functional>
#include <list>
#include <mutex>
#include <string>

#include "tests/gpu/doubles/controls.h"
#include "tests/gpu/doubles/memory.h"

namespace floatscope::fake {

using Work = std::function<void()>;

struct Graph {
  uint64_t id;
  bool ruined = false;
  std::vector<Work> nodes;
};

}  // namespace floatscope::fake

struct CUstream_st {
  int device;
  std::deque<floatscope::fake::Work> queue;
  uint64_t finished = 0;
  floatscope::fake::Graph* capture = nullptr;
};

namespace floatscope::fake {

[[noreturn]] void Violation(const std::string& rule);
int Setting(const char* name, int otherwise);

// There is one, never destroyed. Whoever uses it holds `mutex`.
class Machine {
 public:
  static Machine& Get();

  // Null is the device's default stream.
  CUstream_st& Resolve(int device, void* stream);
  CUstream_st& NewStream(int device);
  void Enqueue(CUstream_st& stream, Work work);
  // Runs its work until `count` pieces have finished, or none is left.
  void Drain(CUstream_st& stream, uint64_t count = UINT64_MAX);
  void Synchronize();
  bool AnyCapture() const;
  std::list<CUstream_st>& streams() { return streams_; }

  // Reports a call to CUPTI. `mutex` must not be held.
  void Announce(uint32_t callback_id, const void* parameters, const char* symbol) const;
  // Checks what holds for every call into the driver.
  void CheckCall(const char* name) const;

  std::recursive_mutex mutex;
  Memory memory;
  std::mt19937 random;
  FakeCounts counts{};
  FakeApiHook hook = nullptr;
  CUresult sticky_error = CUDA_SUCCESS;
  bool held = false;

 private:
  Machine();
  void RunInBackground();

  std::list<CUstream_st> streams_;  // The default ones first.
  pid_t process_;
};

}  // namespace floatscope::fake
