// Positions in a Python program: lines, modules and calls of the outermost module.
//
// It installs no hook on any module. Hooks change the path that torch takes: they turn the
// Transformer fast path off, and make Dynamo compile more.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "tracer/probe/dataflow.h"
#include "tracer/probe/locator.h"

namespace floatscope::python {

// Null if the process has no Python.
std::unique_ptr<probe::Locator> MakeAgent(std::mutex& mutex, probe::Emitter& emitter,
                                          probe::Dataflow& dataflow,
                                          const FloatscopeAdapter& adapter, void (*scaler_made)());

// Such as "3.12.1"; empty unless an agent was made.
std::string Version();

}  // namespace floatscope::python
