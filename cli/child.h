// The wrapped command as a process: it gets our streams and signals, and we take its ending.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace floatscope::cli {

// As env(1) has them.
inline constexpr int kOwnFailure = 125;
inline constexpr int kCannotExecute = 126;
inline constexpr int kCommandNotFound = 127;

struct Ending {
  int exit_status = 0;
  int signal = 0;
};

// NotFound or PermissionDenied if `name` could not be run.
absl::Status CheckRunnable(const std::string& name);

// kCommandNotFound, kCannotExecute or kOwnFailure, for a failure of CheckRunnable or Start.
int ExitStatusOf(const absl::Status& failure);

class Child {
 public:
  // `variables` are set for the command alone. Call it once, and before any thread exists.
  static absl::StatusOr<Child> Start(const std::vector<std::string>& command,
                                     const std::map<std::string, std::string>& variables);

  // Empty while it runs.
  std::optional<Ending> TryWait();

  // 0 once it has ended.
  pid_t pid() const { return ending_ ? 0 : pid_; }

 private:
  explicit Child(pid_t pid) : pid_(pid) {}

  pid_t pid_;
  std::optional<Ending> ending_;
};

// Dies of the same signal, or returns the status to exit with.
int Mirror(Ending ending);

}  // namespace floatscope::cli
