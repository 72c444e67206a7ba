#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "analyzers/places.h"
#include "analyzers/words.h"
#include "cli/formats/formats.h"

namespace floatscope::cli {
namespace {

// The rest get their headline and place only.
constexpr int kFindingsInFull = 5;
constexpr int kSkipsListed = 3;

bool IsInLibrary(const report::Location& location) {
  return std::filesystem::path(location.file()).is_absolute();
}

std::string Headline(const report::Finding& finding, bool with_rank, Palette palette) {
  const std::string tag = Printable(absl::StrCat(finding.severity(), "[", finding.kind(), "]"));
  const std::string text = absl::StrCat(": ", finding.message(), " at step ", finding.step(),
                                        finding.has_micro_batch() && finding.growth().empty()
                                            ? absl::StrCat(", micro-batch ", finding.micro_batch())
                                            : "",
                                        with_rank ? absl::StrCat(" on rank ", finding.rank()) : "",
                                        " (", finding.phase(), ")");
  return absl::StrCat(finding.severity() == "error"     ? palette.Red(tag)
                      : finding.severity() == "warning" ? palette.Yellow(tag)
                                                        : palette.Bold(tag),
                      palette.Bold(Printable(text)), "\n");
}

std::string Place(const char* arrow, const report::Location& location, Palette palette) {
  std::string text =
      absl::StrCat("  ", palette.Cyan(arrow), " ", Printable(Spelled(location)), "\n");
  if (!location.text().empty()) absl::StrAppend(&text, "      ", Printable(location.text()), "\n");
  return text;
}

std::string Details(const report::Finding& finding, Palette palette) {
  std::string text;
  if (IsInLibrary(finding.source())) {
    const auto own = std::find_if_not(finding.stack().begin(), finding.stack().end(), IsInLibrary);
    if (own != finding.stack().end()) text += Place("via", *own, palette);
  }
  for (const report::Evidence& evidence : finding.evidence()) {
    absl::StrAppend(&text, "  ", palette.Cyan(absl::StrFormat("%-8s", evidence.label())), " ",
                    Printable(evidence.text()), "\n");
  }
  const char* lead = "";
  for (const report::Fix& fix : finding.fixes()) {
    absl::StrAppend(&text, "  ", palette.Green("help:"), " ", lead, Printable(fix.message()),
                    fix.has_operator_share() ? absl::StrFormat(" (%.2g%% of the step's operators)",
                                                               100 * fix.operator_share())
                                             : "",
                    fix.lossy() ? " (lossy)" : "", "\n");
    const std::string code = *lead == 0 ? fix.code() : "";
    for (const absl::string_view line : absl::StrSplit(code, '\n', absl::SkipEmpty())) {
      absl::StrAppend(&text, "          ", Printable(std::string(line)), "\n");
    }
    lead = "or ";
  }
  return text;
}

std::string Skips(const report::Report& report, const report::Skips& skips) {
  std::vector<std::string> steps;
  for (const uint32_t step : skips.steps()) steps.push_back(absl::StrCat(step));
  steps.resize(skips.count());
  const std::string text = absl::StrCat(
      "skipped: step", steps.size() > 1 ? "s " : " ", Listed(steps, 6), ", for ", skips.subject(),
      " (", skips.phase(), skips.has_source() ? ", " + Spelled(skips.source()) : "",
      report.ranks() > 1 ? absl::StrCat(", rank ", skips.rank()) : "", ")");
  return Printable(text) + "\n";
}

std::string Summary(const report::Report& report, Palette palette) {
  const report::Coverage& coverage = report.coverage();
  const bool quiet = std::all_of(report.findings().begin(), report.findings().end(),
                                 [](const auto& finding) { return finding.severity() == "note"; });
  std::string text;
  if (coverage.tensors() == 0) {
    text = palette.Yellow("nothing was checked") + "\n";
  } else {
    if (quiet) {
      const bool whole = report.complete() && coverage.blind_spots().empty();
      text = whole ? palette.Green("no problem found\n") : "no problem found in what was seen\n";
    }
    absl::StrAppend(&text, "checked ",
                    Counted(static_cast<uint64_t>(coverage.tensors()), "tensor"));
    if (report.steps() != 0) {
      const bool all = coverage.steps_scanned() == report.steps();
      absl::StrAppend(&text, " in ", all ? "" : Grouped(coverage.steps_scanned()) + " of ",
                      Counted(report.steps(), "step"));
    }
    if (report.ranks() > 1) absl::StrAppend(&text, " on ", Counted(report.ranks(), "rank"));
    if (coverage.skipped_updates() != 0) {
      absl::StrAppend(&text, "; the scaler skipped ",
                      Counted(coverage.skipped_updates(), "update"));
    }
    absl::StrAppend(
        &text, "; ",
        report.complete() ? "nothing was dropped" : palette.Yellow("the trace is incomplete"),
        "\n");
  }
  for (int i = 0; i < std::min(report.skips_size(), kSkipsListed); ++i)
    text += Skips(report, report.skips(i));
  for (const std::string& spot : coverage.blind_spots()) {
    absl::StrAppend(&text, "blind spot: ", Printable(spot), "\n");
  }
  return text;
}

}  // namespace

std::string FindingAsText(const report::Finding& finding, bool with_rank, bool in_full,
                          Palette palette) {
  std::string text = Headline(finding, with_rank, palette);
  if (finding.has_source()) text += Place("-->", finding.source(), palette);
  return in_full ? text + Details(finding, palette) : text;
}

std::string ReportAsText(const report::Report& report, const std::filesystem::path& folder,
                         Palette palette) {
  std::string text;
  int shown = 0;
  for (const report::Finding& finding : report.findings()) {
    text += FindingAsText(finding, report.ranks() > 1, shown++ < kFindingsInFull, palette) + "\n";
  }
  text += Summary(report, palette);
  const std::string name = folder.string();
  std::string next = "layers " + ShellWord(name.starts_with('-') ? "./" + name : name);
  if (report.coverage().tensors() == 0) next = "doctor";
  if (!report.findings().empty() && report.findings(0).severity() != "note" &&
      std::ranges::any_of(report.findings(0).fixes(),
                          [](auto& fix) { return !fix.recipes().empty(); }) &&
      report.findings(0).source().file().ends_with(".py")) {
    next = "fix --";
    for (const std::string& word : report.command()) absl::StrAppend(&next, " ", ShellWord(word));
  }
  return absl::StrCat(text, "next: floatscope ", Printable(next), "\n");
}

}  // namespace floatscope::cli
