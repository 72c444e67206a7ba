#include "absl/strings/str_cat.h"
#include "analyzers/evidence.h"
#include "analyzers/kinds/kinds.h"
#include "analyzers/values.h"

namespace floatscope {

const Kind kInvalidOperation = {"invalid-operation",
                                "an argument is outside the domain, or at a pole",
                                R"(What it is
  An operator was given sound values for which it has no finite result: 0/0,
  log(0), acos past 1, the softmax of a row that is masked whole, the gradient
  of sqrt at 0.

Why it hurts
  The NaN or inf spreads like that of an overflow, but a wider dtype is seldom
  the cure: the argument is just as wrong in float32.

When it is reported
  When the value reached the loss, a parameter, a buffer, the optimizer or a
  result. One that the program masks out in time is not reported.

What to do
  Keep the argument inside the domain: clamp it, add an epsilon that the dtype
  can hold, or leave one position of each row unmasked. torch.where does not
  protect the gradient of the branch that it rejects; guard that branch's input.
)"};

void DescribeInvalidOperation(const Facts& facts, const Link& origin, report::Finding& finding) {
  const Node& node = *origin.node;
  const std::string subject = facts.places.Subject(*node.site);
  const bool masked = !AllFinite(node.InputsOf(*origin.value));
  const trace::Value* denominator = DenominatorOf(node, *origin.value);

  std::string what = "got an argument outside its domain";
  std::string fix = absl::StrCat("clamp the input of ", subject, " into its domain");
  if (masked && node.NameHas({"softmax", "attention"})) {
    what = "got a row that is masked whole";
    fix = "leave one position of each row unmasked, or mask with torch.finfo(dtype).min";
  } else if (masked || origin.cause == Cause::kConstant) {
    what = "computed with an infinite mask";
    fix = "apply the mask with masked_fill, or mask with torch.finfo(dtype).min";
  } else if (denominator != nullptr && denominator->stats().zeros() != 0) {
    what = "divided by zero";
    fix = "keep the operand on this line away from 0, with a clamp or an epsilon";
  }
  finding.set_kind(std::string(kInvalidOperation.name));
  finding.set_message(absl::StrCat(subject, " ", what));
  if (origin.written) AddOperator(facts, origin, finding);
  AddFix(finding, "domain-guard", fix);
}

}  // namespace floatscope
