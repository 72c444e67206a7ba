#pragma once

#include <atomic>

namespace floatscope::preload {

// The probe's function, once it is loaded.
extern std::atomic<void (*)()> yield_cupti;

}  // namespace floatscope::preload
