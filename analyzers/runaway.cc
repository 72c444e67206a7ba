#include "analyzers/runaway.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "analyzers/evidence.h"
#include "analyzers/kinds/kinds.h"
#include "analyzers/words.h"

namespace floatscope {
namespace {

// How much the loss and the weights must have grown. With no NaN to show that something broke, more
// is asked: a value function or a curriculum raises both in a healthy run.
struct Growth {
  double loss;
  double weights;
};
constexpr Growth kBeforeAnError = {3, 1.5};
constexpr Growth kLasting = {10, 2};
constexpr Growth kLastingAndSevere = {100, 4};
constexpr Growth kBlowUp = {1000, 10};  // It can end finite, with every unit dead.
constexpr size_t kPointsBeforeAnError = 5;
constexpr size_t kPointsShown = 7;

bool Reaches(const Runaway& runaway, double loss_growth, Growth needed) {
  if (!std::isnan(runaway.weight_growth)) {
    return loss_growth >= needed.loss && runaway.weight_growth >= needed.weights;
  }
  return runaway.points.size() > 3 && loss_growth >= kBlowUp.loss * needed.loss;
}

double WeightGrowth(std::span<const Point> points, size_t calm) {
  const auto is_seen = [](const Point& point) {
    return point.update != nullptr && std::isfinite(point.update->weight_peaks()) &&
           point.update->largest_weight() > 0;
  };
  while (calm > 0 && !is_seen(points[calm])) --calm;
  double growth = NAN;
  for (const Point& point : points.subspan(calm + 1)) {
    if (!is_seen(points[calm]) || !is_seen(point)) continue;
    const trace::Update& start = *points[calm].update;
    growth = std::fmax(growth, std::max(point.update->weight_peaks() / start.weight_peaks(),
                                        point.update->largest_weight() / start.largest_weight()));
  }
  return growth;
}

std::optional<Runaway> Examine(Course points, const report::Finding* error) {
  if (error != nullptr) {
    std::erase_if(points, [&](const Point& point) { return point.step > error->step(); });
  }
  if (points.size() < 2) return std::nullopt;
  // The loss of the error's own step may be the error's doing.
  const size_t end = points.size() - (error != nullptr && points.size() > 2 ? 1 : 0);
  size_t peak = error != nullptr ? end - std::min(end, kPointsBeforeAnError) : 0;
  double calm = INFINITY;
  for (size_t i = peak; i < end; ++i) {
    if (std::isfinite(points[i].loss) && !(points[peak].loss >= points[i].loss)) peak = i;
  }
  for (size_t i = 0; i <= peak; ++i) calm = std::fmin(calm, LevelAt(points, i));
  const double unit = std::max(std::abs(InitialLevel(points)), std::abs(calm));
  size_t onset = peak;
  while (onset > 0 && !(points[onset].loss - calm <= unit / 4)) --onset;

  const size_t last = error != nullptr ? points.size() - 1 : peak;
  Runaway runaway{.points = {&points[onset], &points[last] + 1},
                  .loss_growth = (points[peak].loss - calm) / unit,
                  .weight_growth = WeightGrowth(points, onset),
                  .ends_in_error = error != nullptr,
                  .severe = true};
  if (error != nullptr) {
    // One update can do it all, before any loss shows it.
    const size_t recent = end - std::min(end, kPointsBeforeAnError);
    const bool sudden = recent > 0 && WeightGrowth(points, recent) >= kBlowUp.weights;
    if (sudden && onset > recent) runaway.points = {&points[recent], &points[last] + 1};
    if (sudden)
      runaway.weight_growth = std::fmax(runaway.weight_growth, WeightGrowth(points, recent));
    if (sudden || Reaches(runaway, runaway.loss_growth, kBeforeAnError)) return runaway;
    return std::nullopt;
  }
  const double lasting = (LevelAt(points, end - 1) - calm) / unit;
  const bool recovered = LevelAt(points, end - 1) < InitialLevel(points) - unit / 2;
  runaway.severe = Reaches(runaway, lasting, kLastingAndSevere) ||
                   (!recovered && Reaches(runaway, runaway.loss_growth, kBlowUp));
  if (runaway.severe || Reaches(runaway, lasting, kLasting)) return runaway;
  return std::nullopt;
}

void AddGrowth(const Runaway& runaway, report::Finding& finding) {
  const Course& all = runaway.points;
  const size_t shown = std::min(all.size(), kPointsShown);
  std::array<std::vector<std::string>, 5> rows;
  for (size_t i = 0; i < shown; ++i) {
    const Point& point = all[i * (all.size() - 1) / std::max<size_t>(shown - 1, 1)];
    report::GrowthPoint& out = *finding.add_growth();
    out.set_step(point.step);
    out.set_loss(point.loss);
    if (point.update != nullptr) {
      out.set_gradient_norm(point.update->gradient_norm());
      out.set_largest_weight(point.update->largest_weight());
      if (point.update->has_rate()) out.set_rate(point.update->rate());
    }
    const std::array<std::string, 5> column = {
        absl::StrCat(point.step), Number(point.loss),
        out.has_gradient_norm() ? Number(out.gradient_norm()) : "-",
        out.has_largest_weight() ? Number(out.largest_weight()) : "-",
        out.has_rate() ? Number(out.rate()) : "-"};
    size_t width = 0;
    for (const std::string& cell : column) width = std::max(width, cell.size());
    for (size_t row = 0; row < rows.size(); ++row) {
      rows[row].push_back(std::string(width - column[row].size(), ' ') + column[row]);
    }
  }
  const std::array<const char*, 5> labels = {"step", "loss", "gradient", "weights", "rate"};
  const std::array<const char*, 5> units = {"", "", "   (norm)", "   (largest)", ""};
  for (size_t row = 0; row < (runaway.update() != nullptr ? rows.size() : 2); ++row) {
    AddEvidence(finding, labels[row], absl::StrJoin(rows[row], "  ") + units[row]);
  }
}

}  // namespace

const trace::Update* Runaway::update() const {
  for (auto point = points.rbegin(); point != points.rend(); ++point) {
    if (point->update != nullptr) return point->update;
  }
  return nullptr;
}

std::optional<Runaway> FindRunaway(const ProcessTrace& trace, const Findings& findings) {
  const report::Finding* error = FirstError(findings);
  if (error != nullptr && error->kind() == kBadInput.name) return std::nullopt;
  std::optional<Runaway> first;
  for (const Course& course : FindCourses(trace)) {
    std::optional<Runaway> found = Examine(course, error);
    if (found && (!first || found->weight_growth > first->weight_growth)) first = std::move(found);
  }
  return first;
}

report::Finding TakeOver(const Facts& facts, const Runaway& runaway, const trace::Site& site,
                         Findings& findings) {
  const uint32_t onset = runaway.points.front().step;
  report::Finding finding = NewFinding(facts, site, "warning", onset);
  finding.clear_op();
  if (std::isnan(runaway.weight_growth)) finding.set_confidence("likely");
  AddGrowth(runaway, finding);
  if (const report::Finding* error = FirstError(findings)) Absorb(*error, finding);
  std::erase_if(findings, [&](const report::Finding& other) {
    return other.step() >= onset && other.kind() != kBadInput.name;
  });
  return finding;
}

}  // namespace floatscope
