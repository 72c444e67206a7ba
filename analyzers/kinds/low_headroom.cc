#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "analyzers/evidence.h"
#include "analyzers/kinds/kinds.h"
#include "analyzers/values.h"
#include "analyzers/words.h"

namespace floatscope {

const Kind kLowHeadroom = {"low-headroom", "a value is near its dtype's limit",
                           R"(What it is
  Headroom is log2(the dtype's limit / the largest finite magnitude seen), in
  bits. A site with less than 2 bits overflows if its values grow fourfold.

Why it hurts
  It does not, yet. But activations grow during training and vary from batch to
  batch, so such a layer is where a long run usually breaks.

When it is reported
  As a warning, once for each chain of operators that hand such values on.
  Masks, loss-scaled gradients and float8 casts, which aim at the top of the
  range, do not count. `floatscope layers` lists every module's headroom.

What to do
  Run the layer and what follows it in float32, up to the next normalisation,
  or train in bfloat16. Often the cause is an input that was not normalised.
)"};

namespace {

constexpr double kLowBits = 2;

bool LossIsScaled(const Facts& facts) {
  for (const auto& [number, step] : facts.trace.steps) {
    if (step.has_scale()) return true;
  }
  for (const Node& node : facts.graph.nodes()) {  // By hand: (loss * 1024).backward().
    if (!node.op->seeds_backward() || node.op->inputs().empty()) continue;
    const Node* writer = facts.graph.WriterOf(node.op->inputs(0).id());
    if (writer != nullptr && writer->Is({"mul"}) && writer->Scalar("other").value_or(0) > 1) {
      return true;
    }
  }
  return false;
}

// In a step that breaks, much comes near the limit, and the error says why.
bool IsLowOnlyBesideErrors(const Series& series, const std::vector<report::Finding>& findings) {
  return std::all_of(series.windows.begin(), series.windows.end(), [&](const Peak& peak) {
    return HeadroomBits(series.dtype, peak.max_abs) >= kLowBits ||
           std::any_of(findings.begin(), findings.end(), [&](const report::Finding& finding) {
             return finding.severity() == "error" && finding.step() == peak.step;
           });
  });
}

// By site.
std::map<uint32_t, const Series*> LowSeries(const Facts& facts) {
  const bool scaled = LossIsScaled(facts);
  std::map<uint32_t, const Series*> low;
  for (const auto& [key, series] : facts.ranges.all()) {
    const trace::Site& site = facts.trace.sites[series.site];
    if (series.headroom_bits() >= kLowBits || FormatOf(series.dtype).bytes == 1 ||
        (scaled && site.phase() == trace::BACKWARD) || facts.places.IsInScaler(site)) {
      continue;
    }
    const Series*& worst = low[series.site];
    if (worst == nullptr || series.headroom_bits() < worst->headroom_bits()) worst = &series;
  }
  return low;
}

// The sites among `low` that hand values to one another, each chain in order of first use.
std::vector<std::set<uint32_t>> Chains(const Facts& facts,
                                       const std::map<uint32_t, const Series*>& low) {
  std::map<uint32_t, std::set<uint32_t>> neighbours;
  const auto join = [&](uint32_t a, uint32_t b) {
    neighbours[a].insert(b);
    neighbours[b].insert(a);
  };
  std::map<std::string, uint32_t> lines;
  for (const auto& [id, series] : low) {
    join(id, lines.try_emplace(facts.places.LineOf(facts.trace.sites[id]), id).first->second);
  }
  for (const Node& node : facts.graph.nodes()) {
    if (!low.contains(node.op->site())) continue;
    for (const trace::Value& output : node.op->outputs()) {
      for (const Node* reader : facts.graph.ReadersOf(output.id())) {
        if (low.contains(reader->op->site())) join(node.op->site(), reader->op->site());
      }
    }
  }
  std::vector<std::set<uint32_t>> chains;
  std::set<uint32_t> seen;
  for (const auto& [first, series] : low) {
    if (!seen.insert(first).second) continue;
    std::set<uint32_t>& chain = chains.emplace_back();
    for (std::vector pending = {first}; !pending.empty();) {
      const uint32_t site = pending.back();
      pending.pop_back();
      chain.insert(site);
      for (const uint32_t next : neighbours[site]) {
        if (seen.insert(next).second) pending.push_back(next);
      }
    }
  }
  return chains;
}

report::Finding Describe(const Facts& facts, const Series& series,
                         const std::set<uint32_t>& chain) {
  const trace::Site& site = facts.trace.sites[series.site];
  report::Finding finding = NewFinding(facts, site, "warning", series.overall.step);
  finding.set_kind(std::string(kLowHeadroom.name));
  finding.set_dtype(NameOf(series.dtype));
  finding.set_headroom_bits(series.headroom_bits());
  finding.set_message(absl::StrFormat("output of %s came within %.1f bits of the %s limit",
                                      facts.places.Subject(site), series.headroom_bits(),
                                      finding.dtype()));
  AddEvidence(finding, "op",
              absl::StrCat(site.op(), ": up to ", Number(series.overall.max_abs), " of ",
                           Number(LimitOf(series.dtype))));
  AddHistory(series, series.overall.step, finding);
  std::vector<std::string> others;
  for (const uint32_t other : chain) {
    const std::string label = facts.places.Label(facts.trace.sites[other]);
    if (label != facts.places.Label(site)) AddOnce(others, label);
  }
  AddEvidence(finding, "also", Listed(others));
  if (!IsWide(series.dtype)) {
    AddFix(finding, "fp32-island",
           absl::StrCat("run ", facts.places.Subject(site),
                        " in float32, up to the next normalisation"));
  }
  return finding;
}

}  // namespace

void AddLowHeadroom(const Facts& facts, std::vector<report::Finding>& findings) {
  const std::map<uint32_t, const Series*> low = LowSeries(facts);
  for (const std::set<uint32_t>& chain : Chains(facts, low)) {
    const Series* worst = low.at(*chain.begin());
    bool overflowed = false;  // Then it has a finding already.
    for (const uint32_t site : chain) {
      const Series* series = low.at(site);
      overflowed |= series->overall.infinities != 0;
      if (series->headroom_bits() < worst->headroom_bits()) worst = series;
    }
    if (!overflowed && !IsLowOnlyBesideErrors(*worst, findings)) {
      findings.push_back(Describe(facts, *worst, chain));
    }
  }
}

}  // namespace floatscope
