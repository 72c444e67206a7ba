#include "cli/selecting.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace floatscope::cli {

absl::StatusOr<Selection> SelectionOf(const SelectOptions& options) {
  Selection selection{.module = options.module, .rank = options.rank};
  if (trace::Phase phase{}; trace::Phase_Parse(absl::AsciiStrToUpper(options.phase), &phase))
    selection.phase = phase;
  uint32_t step = 0;
  const auto steps = absl::SimpleAtoi(options.steps, &step) && step != UINT32_MAX
                         ? std::pair(step, step + 1)
                         : StepsIn(options.steps);
  if (!steps.ok()) return steps.status();
  std::tie(selection.first_step, selection.end_step) = *steps;
  return selection;
}

absl::StatusOr<std::pair<uint32_t, uint32_t>> StepsIn(const std::string& text) {
  const std::vector<std::string> ends = absl::StrSplit(text, ':');
  uint32_t first = 0;
  uint32_t end = UINT32_MAX;
  if (ends.size() != 2 || (!ends[0].empty() && !absl::SimpleAtoi(ends[0], &first)) ||
      (!ends[1].empty() && !absl::SimpleAtoi(ends[1], &end)) || first >= end) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--steps takes A:B with A below B, such as 100:120 or 100:, not `", text, "`"));
  }
  return std::pair(first, end);
}

}  // namespace floatscope::cli
