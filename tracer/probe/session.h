// Turns the adapter's events into records. There is one Session in a process, never destroyed.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_set>

#include "tracer/probe/dataflow.h"
#include "tracer/probe/locator.h"
#include "tracer/probe/step_clock.h"
#include "tracer/probe/tuple_map.h"

namespace floatscope::probe {

// One mutex guards all that threads share. Whoever holds it never waits for the GIL, so a thread
// that has the GIL may wait for it.
//
// Nothing here branches on a tensor's statistics: on a GPU they would arrive too late.
class Session {
 public:
  // `adapter` need only be filled in by the first event.
  Session(void* libtorch, const FloatscopeAdapter& adapter);

  // These mirror FloatscopeProbe, but may throw.
  wire::StringId Intern(const char* text);
  void* BeginOperator(const FloatscopeCall* call);
  void EndOperator(void* token, const FloatscopeTensor* outputs, size_t output_count,
                   FloatscopeEnding ending);
  void NoteForward(FloatscopeSequence sequence, bool in_backward);
  void BeginNode(const char* name, FloatscopeSequence forward, int64_t graph_task);
  void EndNode();
  void BeginOptimizer();
  void EndOptimizer();
  void BlindSpot(const char* reason);
  void NoteCompiled();

  void BeforeFork();
  void AfterForkInParent();
  void AfterForkInChild();

 private:
  // Where a forward operator ran.
  struct Forward {
    FloatscopeSequence sequence{0, -1};
    uint32_t stack = 0;
    uint32_t module = 0;
  };
  struct Node {
    wire::StringId name = 0;
    Forward forward;
  };
  struct Thread;

  // The rest are called with the mutex.
  void EnsureConnected();
  void Arrive(const Position& position, FloatscopeSequence sequence, bool in_backward);
  void MarkUpdateEnd();
  void MarkForwardOrBackward();
  void AddBlindSpot(const char* reason);
  void AddCompiledBlindSpot();
  Forward& ForwardSlot(FloatscopeSequence sequence);
  uint32_t SiteOf(const FloatscopeCall& call, const Position& position, const Thread& thread);

  const FloatscopeAdapter& adapter_;
  std::mutex mutex_;
  Emitter emitter_;
  Scanner scanner_;
  Dataflow dataflow_;
  StepClock clock_;
  std::unique_ptr<Locator> locator_;
  bool native_ = false;
  std::atomic<bool> is_loader_worker_ = false;
  std::atomic<uint32_t> threads_ = 0;
  int64_t last_graph_task_ = -1;
  std::vector<Forward> forwards_;
  TupleMap<4, uint32_t> sites_;
  std::unordered_set<wire::StringId> blind_spots_;
};

}  // namespace floatscope::probe
