#include "cli/watchdog.h"

#include <csignal>

#include "analyzers/diagnose.h"
#include "cli/terminal.h"

namespace floatscope::cli {
namespace {

// For a program that handles SIGTERM to tidy up.
constexpr auto kGrace = std::chrono::seconds(10);

bool HasError(const std::filesystem::path& folder) {
  const absl::StatusOr<report::Report> report = Diagnose(folder);
  return report.ok() && !report->findings().empty() && report->findings(0).severity() == "error";
}

}  // namespace

void Watchdog::Poll() {
  const auto now = std::chrono::steady_clock::now();
  if (kill_at_) {
    if (now >= *kill_at_) SignalAll(SIGKILL);
  } else if (reasons_.steps && recorder_.steps() >= *reasons_.steps) {
    Stop("--max-steps");
  } else if (found_error_.valid()) {
    if (found_error_.wait_for(std::chrono::seconds(0)) != std::future_status::ready ||
        !found_error_.get()) {
      return;
    }
    Stop("--stop-on-error");
  } else if (reasons_.error && recorder_.events() != events_) {
    events_ = recorder_.events();
    recorder_.Tidy();
    found_error_ = std::async(std::launch::async, HasError, folder_);
  }
}

void Watchdog::Stop(const std::string& option) {
  Say("stopping the command, as " + option + " asks");
  SignalAll(SIGTERM);
  kill_at_ = std::chrono::steady_clock::now() + kGrace;
}

// A shell or a launcher need not pass a signal on, so the traced processes get their own.
void Watchdog::SignalAll(int signal) const {
  const pid_t command = child_.pid();
  if (command != 0) kill(command, signal);
  for (const pid_t pid : recorder_.RunningProcesses()) {
    if (pid != command) kill(pid, signal);
  }
}

}  // namespace floatscope::cli
