// --stop-on-error: diagnoses the trace as it grows, and ends the command at the first error.
#pragma once

#include <chrono>
#include <future>
#include <optional>

#include "cli/child.h"
#include "tracer/recorder/recorder.h"

namespace floatscope::cli {

class Watchdog {
 public:
  Watchdog(Recorder& recorder, const Child& child, std::filesystem::path folder)
      : recorder_(recorder), child_(child), folder_(std::move(folder)) {}

  // Never waits: the analysis has its own thread, so that the rings go on being drained.
  void Poll();

  bool has_stopped_it() const { return kill_at_.has_value(); }

 private:
  void SignalAll(int signal) const;

  Recorder& recorder_;
  const Child& child_;
  std::filesystem::path folder_;
  uint64_t events_ = 0;
  std::future<bool> found_error_;
  std::optional<std::chrono::steady_clock::time_point> kill_at_;
};

}  // namespace floatscope::cli
