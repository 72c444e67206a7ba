#include "analyzers/diagnose.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "analyzers/kinds/kinds.h"
#include "analyzers/root_causes.h"
#include "analyzers/words.h"

namespace floatscope {
namespace {

void AddCoverage(const ProcessTrace& trace, report::Report& report) {
  report::Coverage& coverage = *report.mutable_coverage();
  uint32_t finished = 0;
  uint32_t scanned = 0;
  uint32_t skipped = 0;
  for (const auto& [number, step] : trace.steps) {
    finished += step.finished() ? 1 : 0;
    scanned += step.finished() && step.scanned() ? 1 : 0;
    skipped += step.skipped() ? 1 : 0;
    coverage.set_tensors(coverage.tensors() + static_cast<double>(step.tensors()));
    coverage.set_operators(coverage.operators() + static_cast<double>(step.operators()));
  }
  report.set_steps(std::max(report.steps(), finished));
  coverage.set_steps_scanned(std::max(coverage.steps_scanned(), scanned));
  coverage.set_skipped_updates(std::max(coverage.skipped_updates(), skipped));
  coverage.set_processes(coverage.processes() + 1);
  if (!trace.process.instruction_set().empty()) {
    AddOnce(*coverage.mutable_instruction_sets(), trace.process.instruction_set());
  }
  for (const trace::Gpu& gpu : trace.gpus) AddOnce(*coverage.mutable_gpus(), gpu.name());
  for (const trace::BlindSpot& spot : trace.blind_spots) {
    AddOnce(*coverage.mutable_blind_spots(), spot.reason());
  }
  if (trace.end && trace.end->novel_segments_not_kept() != 0) {
    AddOnce(*coverage.mutable_blind_spots(),
            "new non-finite values appeared in more steps than are kept in full");
  }
}

// How far a finding may be just the echo of one elsewhere.
int Indirectness(const report::Finding& finding) {
  if (finding.kind() == kUnseenOrigin.name) return 2;
  const bool is_nccl = finding.kernels_size() != 0 && finding.kernels(0).starts_with("nccl");
  return finding.op().starts_with("c10d::") || is_nccl ? 1 : 0;
}

// Puts the root cause first, and leaves one finding of those that several ranks share.
void Merge(std::vector<report::Finding> findings, report::Report& report) {
  const auto order = [](const report::Finding& finding) {
    const int severity = finding.severity() == "error"     ? 0
                         : finding.severity() == "warning" ? 1
                                                           : 2;
    return std::tuple(severity, finding.headroom_bits(), finding.step(), Indirectness(finding),
                      finding.rank());
  };
  std::stable_sort(findings.begin(), findings.end(),
                   [&](const auto& a, const auto& b) { return order(a) < order(b); });
  std::set<std::vector<std::string>> places;
  for (report::Finding& finding : findings) {
    const bool echo =
        Indirectness(finding) != 0 && report.findings_size() != 0 && finding.severity() == "error";
    const std::vector<std::string> place = {finding.kind(), finding.phase(),
                                            finding.root(), finding.module(),
                                            finding.op(),   Spelled(finding.source())};
    if (!echo && places.insert(place).second) *report.add_findings() = std::move(finding);
  }
}

}  // namespace

absl::StatusOr<report::Report> Diagnose(const std::filesystem::path& folder) {
  absl::StatusOr<Run> run = Run::Open(folder);
  if (!run.ok()) return run.status();
  report::Report report;
  report::Coverage& coverage = *report.mutable_coverage();
  std::vector<report::Finding> findings;
  std::set<uint32_t> ranks;
  const absl::Status read = run->ForEachProcess([&](const ProcessTrace& trace) {
    AddCoverage(trace, report);
    ranks.insert(trace.process.rank());
    const Facts facts(*run, trace);
    std::vector<report::Finding> own = FindRootCauses(facts);
    AddLowHeadroom(facts, own);
    std::move(own.begin(), own.end(), std::back_inserter(findings));
  });
  if (!read.ok()) return read;

  for (const std::string& spot : run->blind_spots) AddOnce(*coverage.mutable_blind_spots(), spot);
  for (const std::string& loss : run->losses) AddOnce(*coverage.mutable_blind_spots(), loss);
  report.set_schema_version(kReportSchemaVersion);
  report.set_ranks(ranks.size());
  report.set_complete(run->losses.empty());
  *report.mutable_command() = run->command.arguments();
  Merge(std::move(findings), report);
  return report;
}

}  // namespace floatscope
