// Looks for the fewest edits that a rerun proves.
#pragma once

#include <functional>

#include "fixer/verdict.h"

namespace floatscope::fixer {

// All that the search does to the world outside.
struct Bench {
  // Runs the command, with the plan's edits, for at most that many steps.
  std::function<absl::StatusOr<Outcome>(const plan::Plan& plan, uint32_t max_steps)> run;
  std::function<absl::StatusOr<plan::RewriteReply>(const std::string& python,
                                                   const plan::RewriteRequest& request)>
      rewrite;
  // Hears of each run as it ends.
  std::function<void(const std::string& edit, const std::string& verdict,
                     const std::string& reason)>
      tell;
};

struct Limits {
  uint32_t max_runs;
  std::optional<uint32_t> max_steps;
};

struct Result {
  std::optional<Verdict> verdict;  // None if there is nothing to fix.
  plan::Plan plan;                 // These two are empty unless the verdict holds.
  std::string patch;
};

// With `given`, it tries that plan and no other.
absl::StatusOr<Result> Search(const Bench& bench, Limits limits, const plan::Plan* given);

}  // namespace floatscope::fixer
