#include "absl/strings/str_cat.h"
#include "analyzers/evidence.h"
#include "analyzers/kinds/kinds.h"
#include "analyzers/values.h"

namespace floatscope {

const Kind kBadInput = {"bad-input",
                        "inf or NaN comes in from data, a checkpoint or uninitialised memory",
                        R"(What it is
  A tensor held inf or NaN although no operator had written one there. It came
  from a data loader, NumPy or a checkpoint, or its memory was never written.

Why it hurts
  It spreads like any other NaN, and the first layer that touches it gets the
  blame.

When it is reported
  When the value reached the loss, a parameter, a buffer, the optimizer or a
  result. The finding points at the operator that first read it.

What to do
  Drop or repair such samples where they are loaded. For a parameter or buffer,
  load an earlier checkpoint. After torch.empty, write every element first.
)"};

void DescribeBadInput(const Facts& facts, const Link& origin, report::Finding& finding) {
  const trace::Value& value = *origin.value;
  const bool state = value.state() != 0;
  const std::string what = HasNan(value) ? "NaN" : "inf";
  const std::string subject = facts.places.Subject(*origin.node->site);
  finding.set_kind(std::string(kBadInput.name));
  finding.set_message(state ? absl::StrCat("`", facts.places.StateName(value.state()), "` held ",
                                           what, " before any operator wrote it")
                            : absl::StrCat(subject, " was given ", what, " from outside"));
  AddEvidence(finding, "tensor", absl::StrCat(TypeAndShape(value), ": ", NonFiniteCounts(value)));
  AddFix(finding, "check-input",
         state ? "load a checkpoint from before it went bad, or initialise it"
               : "drop or repair such values where they are loaded");
}

}  // namespace floatscope
