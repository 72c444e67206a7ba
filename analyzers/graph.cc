#include "analyzers/graph.h"

#include <algorithm>

namespace floatscope {

std::string_view BaseName(std::string_view op) {
  constexpr std::string_view kForeach = "_foreach_";
  if (const size_t space = op.find("::"); space != std::string_view::npos) {
    op.remove_prefix(space + 2);
  }
  if (op.starts_with(kForeach)) op.remove_prefix(kForeach.size());
  while (op.starts_with('_')) op.remove_prefix(1);
  while (op.ends_with('_')) op.remove_suffix(1);
  return op;
}

bool Node::Is(std::initializer_list<std::string_view> names) const {
  return std::find(names.begin(), names.end(), name) != names.end();
}

bool Node::NameHas(std::initializer_list<std::string_view> parts) const {
  return std::any_of(parts.begin(), parts.end(), [this](std::string_view part) {
    return name.find(part) != std::string_view::npos;
  });
}

bool Node::IsPerElement() const {
  return site->op().find("_foreach_") != std::string::npos ||
         Is({"fused_adam", "fused_adamw", "fused_sgd", "fused_adagrad"});
}

const trace::Value* Node::Input(std::string_view argument) const {
  for (const trace::Value& input : op->inputs()) {
    if (input.argument() == argument) return &input;
  }
  return nullptr;
}

std::optional<double> Node::Scalar(std::string_view argument) const {
  for (const trace::Scalar& scalar : op->scalars()) {
    if (scalar.argument() == argument) return scalar.value();
  }
  return std::nullopt;
}

std::vector<const trace::Value*> Node::InputsOf(const trace::Value& output) const {
  const bool per_element = IsPerElement();
  // In training, batch norm only updates its running statistics.
  const bool ignores_statistics =
      NameHas({"batch_norm"}) && Scalar("training").value_or(Scalar("train").value_or(0)) != 0;
  absl::flat_hash_map<std::string_view, int> list_sizes;
  if (per_element) {
    for (const trace::Value& input : op->inputs()) ++list_sizes[input.argument()];
  }
  std::vector<const trace::Value*> inputs;
  for (const trace::Value& input : op->inputs()) {
    const bool other_element =
        per_element && input.element() != output.element() && list_sizes[input.argument()] > 1;
    const bool other_statistic = ignores_statistics && input.argument().starts_with("running_") &&
                                 input.argument() != output.argument();
    if (!other_element && !other_statistic) inputs.push_back(&input);
  }
  return inputs;
}

Graph::Graph(const ProcessTrace& trace) {
  for (const trace::Segment& segment : trace.segments) {
    for (const trace::Operator& op : segment.operators()) {
      const trace::Site& site = trace.sites[op.site()];
      nodes_.push_back({&op, &site, BaseName(site.op()), segment.step()});
    }
  }
  for (const Node& node : nodes_) {
    for (const trace::Value& input : node.op->inputs()) {
      readers_[input.id()].push_back(&node);
      for (const uint64_t source : input.sources()) readers_[source].push_back(&node);
    }
    for (const trace::Value& output : node.op->outputs()) writers_.try_emplace(output.id(), &node);
  }
}

const Node* Graph::WriterOf(uint64_t value) const {
  const auto found = writers_.find(value);
  return found != writers_.end() ? found->second : nullptr;
}

std::span<const Node* const> Graph::ReadersOf(uint64_t value) const {
  const auto found = readers_.find(value);
  if (found == readers_.end()) return {};
  return found->second;
}

std::vector<const Node*> Graph::LaunchesBefore(const Node& reader,
                                               const trace::Value& value) const {
  std::vector<const Node*> launches;
  for (const Node* node = &reader;
       node != nodes_.data() && launches.size() < value.foreign_launches();) {
    if ((--node)->step + 1 < reader.step) break;
    if (node->IsForeignLaunch()) launches.push_back(node);
  }
  // The latest; but only an optimizer has any business writing a parameter.
  std::stable_partition(launches.begin(), launches.end(), [&](const Node* launch) {
    return (launch->site->phase() == trace::OPTIMIZER) == (value.state() != 0);
  });
  return launches;
}

}  // namespace floatscope
