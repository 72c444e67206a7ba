// The three things that a forecast looks at. Each adds to the findings of one process.
#pragma once

#include "analyzers/findings.h"
#include "analyzers/forecast/widths.h"

namespace floatscope {

struct Prospect {
  // A warning that is only likely, in the target's type.
  report::Finding NewWarning(const trace::Site& site, std::string_view kind, uint32_t step) const;

  const Facts& facts;
  const Target& target;
  const Widths& widths;
};

// What would overflow in forward, or come close. Adds a row for every site.
void ForecastRanges(const Prospect& prospect, report::Forecast& forecast, Findings& findings);

// What would flush to zero, and the loss scales that fit. Adds a row for every gradient.
void ForecastGradients(const Prospect& prospect, report::Forecast& forecast, Findings& findings);

// Constants that would vanish, and calls that would be refused.
void ForecastCalls(const Prospect& prospect, Findings& findings);

}  // namespace floatscope
