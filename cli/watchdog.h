// Ends the command early: at the first error in its growing trace, or after some steps.
#pragma once

#include <chrono>
#include <future>
#include <optional>

#include "cli/child.h"
#include "tracer/recorder/recorder.h"

namespace floatscope::cli {

class Watchdog {
 public:
  struct Reasons {
    bool error;
    std::optional<uint32_t> steps;
  };

  Watchdog(Recorder& recorder, const Child& child, std::filesystem::path folder, Reasons reasons)
      : recorder_(recorder), child_(child), folder_(std::move(folder)), reasons_(reasons) {}

  // Never waits: the analysis has its own thread, so that the rings go on being drained.
  void Poll();

  bool has_stopped_it() const { return kill_at_.has_value(); }

 private:
  void Stop(const std::string& option);
  void SignalAll(int signal) const;

  Recorder& recorder_;
  const Child& child_;
  std::filesystem::path folder_;
  Reasons reasons_;
  uint64_t events_ = 0;
  std::future<bool> found_error_;
  std::optional<std::chrono::steady_clock::time_point> kill_at_;
};

}  // namespace floatscope::cli
