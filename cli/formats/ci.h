// What the formats for CI systems share.
#pragma once

#include "cli/formats/formats.h"

namespace floatscope::cli {

// Under `check`, it fails the gate; otherwise it is an error.
bool Fails(const report::Finding& finding);

// Why the run cannot be judged; empty if it can.
const google::protobuf::RepeatedPtrField<std::string>& ProblemsOf(const report::Report& report);

// Relative to the repository under GitHub Actions; otherwise as the report has it.
std::string PathInRepository(const report::Report& report, const report::Location& location);

}  // namespace floatscope::cli
