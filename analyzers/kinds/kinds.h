// The kinds of finding. Each has one file, with its rule, its wording and its manual page.
#pragma once

#include <span>
#include <string_view>

#include "analyzers/facts.h"

namespace floatscope {

struct Kind {
  std::string_view name;
  std::string_view summary;
  std::string_view page;
};

extern const Kind kOverflow;
extern const Kind kInvalidOperation;
extern const Kind kBadInput;
extern const Kind kForeignKernel;
extern const Kind kUnseenOrigin;
extern const Kind kLowHeadroom;

inline constexpr std::array kKinds = {&kOverflow,      &kInvalidOperation, &kBadInput,
                                      &kForeignKernel, &kUnseenOrigin,     &kLowHeadroom};

// Each is given a finding that has its step and place, and adds its kind, message, fixes and the
// evidence about the origin.
void DescribeOverflow(const Facts& facts, const Link& origin, report::Finding& finding);
void DescribeInvalidOperation(const Facts& facts, const Link& origin, report::Finding& finding);
void DescribeBadInput(const Facts& facts, const Link& origin, report::Finding& finding);
void DescribeForeignKernel(const Facts& facts, const Link& origin, report::Finding& finding);
void DescribeUnseenOrigin(const Facts& facts, const Link& origin, report::Finding& finding);

// False, and nothing is added, unless the operator threw because a number did not fit its tensor.
bool DescribeRefusedConstant(const Facts& facts, const Node& node, report::Finding& finding);

// Adds to `findings`, which holds the process's root causes.
void AddLowHeadroom(const Facts& facts, std::vector<report::Finding>& findings);

}  // namespace floatscope
