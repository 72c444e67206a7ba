// Ends the command early, with all its traced processes.
#pragma once

#include <chrono>
#include <optional>

#include "cli/child.h"
#include "tracer/recorder/recorder.h"

namespace floatscope::cli {

class Watchdog {
 public:
  Watchdog(const Recorder& recorder, const Child& child) : recorder_(recorder), child_(child) {}

  // Asks it to end; called again after a while, kills it. `option` is the flag that wants this.
  void Stop(const std::string& option);

  bool has_stopped_it() const { return kill_at_.has_value(); }

 private:
  void SignalAll(int signal) const;

  const Recorder& recorder_;
  const Child& child_;
  std::optional<std::chrono::steady_clock::time_point> kill_at_;
};

}  // namespace floatscope::cli
