#include "analyzers/autocast.h"

#include "absl/strings/str_cat.h"
#include "analyzers/evidence.h"
#include "analyzers/values.h"

namespace floatscope {
namespace {

// In-place forms are never autocast.
bool CudaAutocastWidens(const Node& node) {
  return !node.site->op().ends_with('_') && node.Is({"acos",
                                                     "asin",
                                                     "cosh",
                                                     "sinh",
                                                     "tan",
                                                     "erfinv",
                                                     "exp",
                                                     "expm1",
                                                     "log",
                                                     "log10",
                                                     "log2",
                                                     "log1p",
                                                     "pow",
                                                     "reciprocal",
                                                     "rsqrt",
                                                     "softplus",
                                                     "sum",
                                                     "cumsum",
                                                     "cumprod",
                                                     "prod",
                                                     "norm",
                                                     "renorm",
                                                     "logsumexp",
                                                     "softmax",
                                                     "log_softmax",
                                                     "linalg_vector_norm",
                                                     "native_layer_norm",
                                                     "native_group_norm",
                                                     "mse_loss",
                                                     "smooth_l1_loss",
                                                     "huber_loss",
                                                     "cdist_forward",
                                                     "binary_cross_entropy_with_logits"});
}

}  // namespace

void AddCudaCaveat(std::span<const Node* const> nodes, report::Finding& finding) {
  for (const Node* node : nodes) {
    const trace::Operator& op = *node->op;
    if (op.device() != "cpu" || op.outputs().empty() || op.autocast() != op.outputs(0).dtype() ||
        node->site->phase() != trace::FORWARD || !CudaAutocastWidens(*node)) {
      continue;
    }
    // bfloat16 has float32's range already.
    if (IsWide(op.autocast()) && finding.kind() == "overflow") continue;
    AddEvidence(finding, "on CUDA",
                absl::StrCat("autocast runs ", OperatorName(*node->site),
                             " in float32 there, so only a model cast to ", NameOf(op.autocast()),
                             " would fail like this"));
    return;
  }
}

bool CudaAutocastRefuses(const Node& node) {
  return node.Is({"binary_cross_entropy"}) && node.op->autocast() != trace::DTYPE_NONE;
}

}  // namespace floatscope
