// All that the kinds of finding share about one process.
#pragma once

#include "analyzers/places.h"
#include "analyzers/ranges.h"
#include "analyzers/trails.h"

namespace floatscope {

struct Facts {
  Facts(const Run& whole_run, const ProcessTrace& process)
      : run(whole_run),
        trace(process),
        places(process, whole_run.command.working_directory()),
        graph(process),
        masks(graph),
        trails(process, graph, masks),
        ranges(process, masks) {}
  Facts(const Facts&) = delete;
  Facts& operator=(const Facts&) = delete;

  const Run& run;
  const ProcessTrace& trace;
  Places places;
  Graph graph;
  Masks masks;
  Trails trails;
  Ranges ranges;
};

}  // namespace floatscope
