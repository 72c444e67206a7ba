#include "analyzers/layers.h"

#include "analyzers/diagnose.h"
#include "analyzers/facts.h"
#include "analyzers/values.h"

namespace floatscope {
report::Layer LayerOf(const Facts& facts, const trace::Site& site, trace::DType dtype,
                      double max_abs, uint32_t step) {
  const trace::Module& module = facts.trace.modules[site.module()];
  report::Layer layer;
  layer.set_module(module.path());
  layer.set_root(module.root_type());
  layer.set_type(module.type());
  layer.set_dtype(NameOf(dtype));
  layer.set_max_abs(max_abs);
  layer.set_headroom_bits(HeadroomBits(dtype, max_abs));
  layer.set_step(step);
  layer.set_rank(facts.trace.process.rank());
  layer.set_op(site.op());
  layer.set_phase(PhaseName(site.phase()));
  const std::vector<report::Location> stack = facts.places.StackOf(site);
  if (!stack.empty()) *layer.mutable_source() = stack.front();
  return layer;
}

absl::StatusOr<report::Layers> MeasureLayers(const std::filesystem::path& folder) {
  absl::StatusOr<Run> run = Run::Open(folder);
  if (!run.ok()) return run.status();
  report::Layers layers;
  layers.set_schema_version(kReportSchemaVersion);
  std::map<std::tuple<std::string, uint32_t, std::string>, report::Layer*> rows;
  const absl::Status read = run->ForEachProcess([&](const ProcessTrace& trace) {
    const Facts facts(*run, trace);
    for (const auto& [key, series] : facts.ranges.all()) {
      const trace::Site& site = trace.sites[series.site];
      if (site.module() == 0 || site.phase() != trace::FORWARD) continue;
      const trace::Module& module = trace.modules[site.module()];
      report::Layer*& row = rows[{module.root_type(), module.root_ordinal(), module.path()}];
      const bool first = row == nullptr;
      if (first) row = layers.add_layers();
      const double infinities = row->inf_values() + static_cast<double>(series.overall.infinities);
      const double nan = row->nan_values() + static_cast<double>(series.overall.nan);
      if (first || series.headroom_bits() < row->headroom_bits()) {
        *row = LayerOf(facts, site, series.dtype, series.overall.max_abs, series.overall.step);
      }
      row->set_inf_values(infinities);
      row->set_nan_values(nan);
    }
  });
  if (!read.ok()) return read;
  *layers.mutable_losses() = {run->losses.begin(), run->losses.end()};
  auto& list = *layers.mutable_layers();
  std::stable_sort(list.pointer_begin(), list.pointer_end(), [](const auto* a, const auto* b) {
    return a->headroom_bits() < b->headroom_bits();
  });
  return layers;
}

}  // namespace floatscope
