// Sites that hand large values to one another have one cause, and get one finding.
#pragma once

#include <set>

#include "analyzers/facts.h"

namespace floatscope {

// The connected groups among `sites`, in order of first use.
std::vector<std::set<uint32_t>> FindChains(const Facts& facts, const std::set<uint32_t>& sites);

// Names the places of `chain` other than that of `site`.
void AddRestOfChain(const Facts& facts, const trace::Site& site, const std::set<uint32_t>& chain,
                    report::Finding& finding);

}  // namespace floatscope
