#include "analyzers/root_causes.h"

#include "absl/container/flat_hash_set.h"
#include "analyzers/evidence.h"
#include "analyzers/kinds/kinds.h"
#include "analyzers/values.h"

namespace floatscope {
namespace {

report::Finding Begin(const Facts& facts, const Node& node, const char* severity, uint32_t step) {
  report::Finding finding;
  finding.set_severity(severity);
  finding.set_confidence("observed");
  finding.set_step(step);
  facts.places.Locate(*node.site, finding);
  return finding;
}

report::Finding Describe(const Facts& facts, const Link& origin, const char* severity,
                         uint32_t step) {
  report::Finding finding = Begin(facts, *origin.node, severity, step);
  finding.set_dtype(NameOf(origin.value->dtype()));
  switch (origin.cause) {
    case Cause::kOverflow:
      DescribeOverflow(facts, origin, finding);
      break;
    case Cause::kInvalid:
    case Cause::kConstant:
      DescribeInvalidOperation(facts, origin, finding);
      break;
    case Cause::kExternal:
      DescribeBadInput(facts, origin, finding);
      break;
    case Cause::kOtherRank:
    case Cause::kUnseen:
      DescribeUnseenOrigin(facts, origin, finding);
      break;
  }
  return finding;
}

// For each site of origin, the most telling harm in the first step that had any.
std::vector<Harm> FirstHarms(const Facts& facts) {
  std::vector<Harm> first;
  absl::flat_hash_map<const trace::Site*, size_t> places;
  for (const Harm& harm : FindHarms(facts)) {
    const auto [place, added] = places.try_emplace(harm.link->origin->node->site, first.size());
    if (added) first.push_back(harm);
    Harm& known = first[place->second];
    if (harm.node->step == known.node->step && harm.type < known.type) known = harm;
  }
  std::stable_sort(first.begin(), first.end(), [](const Harm& a, const Harm& b) {
    return std::pair(a.node->step, a.link->origin->node) <
           std::pair(b.node->step, b.link->origin->node);
  });
  return first;
}

// Beside an error, these would be noise: a run that breaks overflows in many places.
void AddHarmlessOverflows(const Facts& facts, std::vector<report::Finding>& findings) {
  absl::flat_hash_set<const trace::Site*> seen;
  for (const Link& link : facts.trails.links()) {
    const trace::Site& site = *link.node->site;
    if (link.parent != nullptr || link.cause != Cause::kOverflow ||
        site.phase() == trace::BACKWARD || !facts.masks.IsSuspect(*link.value) ||
        facts.places.IsInScaler(site) || !seen.insert(&site).second) {
      continue;
    }
    report::Finding& note = findings.emplace_back(Describe(facts, link, "note", link.node->step));
    note.clear_fixes();
    AddEvidence(note, "harm", "none was seen: later operators absorbed it, or it was not used");
  }
}

}  // namespace

std::vector<report::Finding> FindRootCauses(const Facts& facts) {
  std::vector<report::Finding> findings;
  for (const Harm& harm : FirstHarms(facts)) {
    const Link& origin = *harm.link->origin;
    report::Finding& finding =
        findings.emplace_back(Describe(facts, origin, "error", harm.node->step));
    AddSpread(facts, harm, finding);
    AddDamage(facts, *origin.node->site, finding);
  }
  if (const Node* node = FatalException(facts)) {
    report::Finding finding = Begin(facts, *node, "error", node->step);
    if (DescribeRefusedConstant(facts, *node, finding)) findings.push_back(std::move(finding));
  }
  if (findings.empty()) AddHarmlessOverflows(facts, findings);
  return findings;
}

}  // namespace floatscope
