#include "analyzers/tensors.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "analyzers/diagnose.h"
#include "analyzers/values.h"

namespace floatscope {
namespace {

// "0 to 2, 17 and 37 to 39".
std::string Stretches(const std::set<uint32_t>& steps) {
  std::vector<std::string> parts;
  for (auto step = steps.begin(); step != steps.end(); ++step) {
    const uint32_t first = *step;
    while (steps.contains(*step + 1) && *step != UINT32_MAX) ++step;
    parts.push_back(first == *step ? absl::StrCat(first) : absl::StrCat(first, " to ", *step));
  }
  return parts.empty() ? "none" : Listed(parts, 20);
}

}  // namespace

report::Tensor TensorOf(const Places& places, const trace::Value& value) {
  const trace::Stats& stats = value.stats();
  report::Tensor tensor;
  tensor.set_name(value.state() != 0 ? places.StateName(value.state()) : value.argument());
  tensor.set_dtype(NameOf(value.dtype()));
  for (const int64_t size : value.shape()) tensor.add_shape(static_cast<double>(size));
  tensor.set_min(stats.min());
  tensor.set_max(stats.max());
  tensor.set_min_nonzero(stats.min_nonzero());
  tensor.set_count(static_cast<double>(stats.count()));
  tensor.set_zeros(static_cast<double>(stats.zeros()));
  tensor.set_inf_values(static_cast<double>(Infinities(value)));
  tensor.set_nan_values(static_cast<double>(stats.nan()));
  return tensor;
}

report::Call CallOf(const ProcessTrace& trace, const Places& places, const Node& node) {
  report::Finding place;
  places.Locate(*node.site, place);
  report::Call call;
  call.set_step(node.step);
  call.set_rank(place.rank());
  call.set_micro_batch(node.op->micro_batch());
  call.set_phase(place.phase());
  if (place.has_module()) {
    call.set_root(place.root());
    call.set_module(place.module());
  }
  call.set_op(place.op());
  if (place.has_source()) *call.mutable_source() = place.source();
  call.set_threw(node.op->threw());
  for (const trace::Value& input : node.op->inputs()) *call.add_inputs() = TensorOf(places, input);
  for (const trace::Value& output : node.op->outputs())
    *call.add_outputs() = TensorOf(places, output);
  for (const trace::Launch& launch : node.op->launches())
    call.add_kernels(trace.kernels[launch.kernel()].name());
  return call;
}

absl::StatusOr<report::Calls> ListCalls(const std::filesystem::path& folder,
                                        const Selection& selection) {
  absl::StatusOr<Run> run = Run::Open(folder);
  if (!run.ok()) return run.status();
  if (absl::Status narrowed = selection.Narrow(*run); !narrowed.ok()) return narrowed;
  report::Calls calls;
  std::set<uint32_t> kept;
  const absl::Status read = run->ForEachProcess([&](const ProcessTrace& trace) {
    const Places places(trace, run->command.working_directory());
    const Graph graph(trace);
    for (const Node& node : graph.nodes()) {
      if (trace.StepAt(node.step).scanned()) kept.insert(node.step);
      if (selection.HasSteps(node.step) && selection.Has(trace, *node.site))
        *calls.add_calls() = CallOf(trace, places, node);
    }
  });
  if (!read.ok()) return read;
  if (kept.lower_bound(selection.first_step) == kept.lower_bound(selection.end_step)) {
    return absl::NotFoundError(absl::StrCat(
        "the operators of those steps were not kept; the steps that were: ", Stretches(kept)));
  }
  calls.set_schema_version(kReportSchemaVersion);
  calls.mutable_kept_steps()->Add(kept.begin(), kept.end());
  *calls.mutable_losses() = {run->losses.begin(), run->losses.end()};
  return calls;
}

}  // namespace floatscope
