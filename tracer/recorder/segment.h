// Consecutive operators of one step, as the recorder holds them. Most are summarised and thrown
// away, so they become protobuf messages only if they are kept.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "proto/trace.pb.h"
#include "tracer/recorder/definitions.h"
#include "tracer/wire/records.h"

namespace floatscope {

// See trace.Value.
struct RecordedValue {
  wire::Value value;
  uint64_t id;  // Not its handle's, which every replay of a graph has again.
  uint64_t lineage;
  std::array<uint64_t, 4> sources;
  uint32_t foreign_launches;
};

struct RecordedOperator {
  wire::Operator record;
  wire::Site site;
  uint32_t micro_batch;
  bool seeds_backward;
  size_t first_value;  // Its inputs, then its outputs.
  size_t first_scalar;
  size_t first_launch;
};

struct Segment {
  std::span<const RecordedValue> Inputs(const RecordedOperator& op) const {
    return std::span(values).subspan(op.first_value, op.record.inputs);
  }
  std::span<const RecordedValue> Outputs(const RecordedOperator& op) const {
    return std::span(values).subspan(op.first_value + op.record.inputs, op.record.outputs);
  }

  // Removes the operators from `first` on, and returns them.
  Segment SplitOff(size_t first);

  uint64_t index = 0;
  uint32_t step = 0;
  std::vector<RecordedOperator> operators;
  std::vector<RecordedValue> values;
  std::vector<wire::Scalar> scalars;
  std::vector<wire::Launch> launches;
};

void ToProto(const RecordedValue& recorded, const Definitions& definitions, trace::Value& out);
void ToProto(const Segment& segment, const Definitions& definitions, trace::Segment& out);

}  // namespace floatscope
