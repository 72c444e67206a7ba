// The rank that a Python program has given itself, as under mp.spawn, where no variable tells.
#pragma once

#include "tracer/probe/locator.h"

namespace floatscope::python {

// That of the default process group; or else mp.spawn's index, with a world of one. Needs the GIL.
probe::Rank FindRank();

}  // namespace floatscope::python
