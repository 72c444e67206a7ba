#include "cli/live.h"

#include "absl/strings/str_cat.h"
#include "analyzers/diagnose.h"
#include "analyzers/kinds/kinds.h"
#include "cli/formats/formats.h"

namespace floatscope::cli {
namespace {

// Between diagnoses, unless something new has happened: this long, and this many times the last.
constexpr auto kLeastPause = std::chrono::seconds(2);
constexpr int kPausesForEachDiagnosis = 100;
constexpr size_t kMostAnnounced = 5;

// Harm that has been seen stays seen. But a warning can pass, and another rank's cause can come
// late.
bool IsCertainAtOnce(const report::Finding& finding) {
  return IsError(finding) && finding.kind() != kUnseenOrigin.name &&
         !finding.op().starts_with("c10d::");
}

}  // namespace

void LiveDiagnosis::Poll() {
  const Clock::time_point now = Clock::now();
  if (diagnosis_.valid()) {
    if (diagnosis_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return;
    ended_ = now;
    if (const absl::StatusOr<report::Report> report = diagnosis_.get(); report.ok())
      Announce(*report);
    return;
  }
  if (found_error_ && seen_last_.empty()) return;  // What follows an error is its consequence.
  const Clock::duration pause = now - ended_;
  const bool due = pause >= kLeastPause && pause >= kPausesForEachDiagnosis * (ended_ - started_) &&
                   recorder_.steps() != steps_;
  if (!due && recorder_.events() == events_) return;
  recorder_.Tidy();
  events_ = recorder_.events();
  steps_ = recorder_.steps();
  started_ = now;
  diagnosis_ = std::async(std::launch::async, [this] { return Diagnose(folder_); });
}

void LiveDiagnosis::Announce(const report::Report& report) {
  const std::set<std::string> before = std::exchange(seen_last_, {});
  for (const report::Finding& finding : report.findings()) {
    found_error_ |= IsError(finding);
    const std::string key = absl::StrCat(finding.severity(), " ", finding.kind(), " ",
                                         IsError(finding) ? "" : finding.module());
    if (IsNote(finding) || announced_.contains(key) ||
        (!IsError(finding) && (found_error_ || announced_.size() >= kMostAnnounced)))
      continue;
    if (!IsCertainAtOnce(finding) && !before.contains(key)) {
      seen_last_.insert(key);
    } else {
      announced_.insert(key);
      Interject("floatscope found " + FindingAsText(finding, report.ranks() > 1, false, palette_));
    }
    if (IsError(finding)) break;  // The root cause.
  }
}

}  // namespace floatscope::cli
