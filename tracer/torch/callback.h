// Our RecordFunction callback as torch holds it: adding it, and keeping torch from calling it in
// vain. Part of adapter.cc, and like it valid C++17.
//
// For each call of the callback, torch boxes the operator's arguments and results, which costs more
// than all that the probe does. Half of those calls come from inside operators that are recorded
// whole. torch's own switch for that takes microseconds and blinds its profiler too. So the two
// shortcuts here reach into its StepCallbacks. They are used only if a test at start-up finds them
// to work, and only while ours is the one callback; without them the trace is the same.
#pragma once

#include <ATen/record_function.h>

#include <cstdlib>
#include <functional>
#include <memory>
#include <mutex>

namespace floatscope::adapter {

// Engine::get_default_engine and queue_callback, whose header would triple the time to build. Null
// in a torch that has renamed them.
extern "C" {
__attribute__((weak, visibility("default"))) void* DefaultEngine() __asm__(
    "_ZN5torch8autograd6Engine18get_default_engineEv");
__attribute__((weak, visibility("default"))) void
QueueCallback(void* engine, std::function<void()> callback) __asm__(
    "_ZN5torch8autograd6Engine14queue_callbackESt8functionIFvvEE");
}

class Callback {
 public:
  using Pair = at::StepCallbacks::StartEndPair;

  explicit constexpr Callback(Pair functions) : functions_(functions) {}

  void Listen(bool on) {
    const std::lock_guard lock(mutex_);
    if (on && handle_ == 0) {
      handle_ = at::addGlobalCallback(
          at::RecordFunctionCallback(functions_.start_, functions_.end_)
              .needsInputs(true)
              .needsOutputs(true)
              .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION,
                       at::RecordScope::USER_SCOPE}));
      enabled_ = true;
    } else if (!on && handle_ != 0) {
      enabled_ = false;
      at::removeCallback(std::exchange(handle_, 0));
    }
    Settle();
  }

  // For all threads; pauses nest. The scopes that are open still get their end.
  void Pause(bool on) {
    const std::lock_guard lock(mutex_);
    pauses_ += on ? 1 : -1;
    Settle();
  }

  // Until the backward pass that this thread is in has ended, or has failed.
  void PauseForBackward() {
    if (DefaultEngine == nullptr || QueueCallback == nullptr) return;
    Pause(true);
    std::shared_ptr<Callback> pause(this, [](Callback* self) { self->Pause(false); });
    QueueCallback(DefaultEngine(), [pause = std::move(pause)]() mutable { pause.reset(); });
  }

  // This thread's list of callbacks for operators; null if it cannot be reached.
  at::StepCallbacks* ListOfThread() const {
    return list_offset_ != 0 ? At(&at::get_record_function_tls_(), list_offset_) : nullptr;
  }

  // Operators then pass us by, until Unhush or until torch makes the list anew.
  void Hush(at::StepCallbacks* list) const {
    if (list != nullptr && IsOursAlone(*list)) list->callbacks_.clear();
  }

  void Unhush(at::StepCallbacks* list) const {
    // A list that was made anew, and is empty by right, needs no inputs.
    if (list != nullptr && list->empty() && list->needs_inputs_)
      list->callbacks_.push_back(functions_);
  }

  // From its start callback: torch need not box this operator's results.
  void ForgoOutputs(const at::RecordFunction& function) const {
    at::StepCallbacks* own = At(&function, sizeof(void*));
    if (reaches_into_functions_ && IsOursAlone(*own)) own->needs_outputs_ = false;
  }

  // While listening.
  void FindShortcuts() {
    // Each thread's lists follow its RecordFunctionTLS, in an object of several kilobytes.
    constexpr size_t kReach = 1024;
    at::RecordFunction function;
    if (!function.needsOutputs() || std::getenv("FLOATSCOPE_NO_SHORTCUTS") != nullptr) return;
    reaches_into_functions_ = LooksLikeOurs(At(&function, sizeof(void*)));
    ForgoOutputs(function);
    reaches_into_functions_ = !function.needsOutputs();

    const auto is_heard = [] {
      return at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION).has_value();
    };
    for (size_t offset = sizeof(void*); offset < kReach && list_offset_ == 0;
         offset += sizeof(void*)) {
      at::StepCallbacks* list = At(&at::get_record_function_tls_(), offset);
      if (!LooksLikeOurs(list)) continue;
      Hush(list);
      const bool hushed = !is_heard();
      Unhush(list);
      if (hushed && is_heard()) list_offset_ = offset;
    }
  }

 private:
  static at::StepCallbacks* At(const void* base, size_t offset) {
    return reinterpret_cast<at::StepCallbacks*>(const_cast<char*>(static_cast<const char*>(base)) +
                                                offset);
  }

  bool IsOursAlone(const at::StepCallbacks& list) const {
    return list.callbacks_.size() == 1 && list.callbacks_[0].start_ == functions_.start_;
  }

  // It follows no pointer that leads out of the object.
  bool LooksLikeOurs(const at::StepCallbacks* list) const {
    const auto inside =
        reinterpret_cast<uintptr_t>(list->callbacks_.data()) - reinterpret_cast<uintptr_t>(list);
    return inside < sizeof(list->callbacks_) && IsOursAlone(*list) &&
           list->callbacks_[0].end_ == functions_.end_ &&
           list->scope_ == at::RecordScope::FUNCTION &&
           list->thread_id_ == at::RecordFunction::currentThreadId();
  }

  void Settle() {
    if (handle_ == 0 || enabled_ == (pauses_ == 0)) return;
    enabled_ = !enabled_;
    enabled_ ? at::reenableCallback(handle_) : at::disableCallback(handle_);
  }

  Pair functions_;
  std::mutex mutex_;
  at::CallbackHandle handle_ = 0;
  int pauses_ = 0;
  bool enabled_ = false;
  size_t list_offset_ = 0;
  bool reaches_into_functions_ = false;
};

}  // namespace floatscope::adapter
