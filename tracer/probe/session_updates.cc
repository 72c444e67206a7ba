// The session's operators of its own making: what an optimizer is given, and a scaler's birth.

#include "tracer/probe/session.h"

namespace floatscope::probe {

void Session::RecordUpdate(void* optimizer, uint32_t call_number) {
  Update update = locator_->ReadUpdate(optimizer);
  if (update.weights.empty()) return;

  std::unique_lock lock(mutex_);
  const uint32_t ordinal = optimizers_.try_emplace(optimizer, optimizers_.size()).first->second;
  std::vector<FloatscopeScalar> scalars = {
      {static_cast<double>(ordinal), emitter_.Intern("optimizer")},
      {static_cast<double>(call_number), emitter_.Intern("call")}};
  if (update.rate) scalars.push_back({*update.rate, emitter_.Intern("lr")});
  const wire::StringId name = emitter_.Intern("optim::" + update.type);
  const wire::StringId weights = emitter_.Intern("params");
  const wire::StringId gradients = emitter_.Intern("grads");
  const bool scanning = clock_.scanning();
  lock.unlock();

  for (FloatscopeTensor& weight : update.weights) weight.argument = weights;
  for (FloatscopeTensor& gradient : update.gradients) gradient.argument = gradients;
  std::vector<FloatscopeTensor>& inputs = update.weights;
  inputs.insert(inputs.end(), update.gradients.begin(), update.gradients.end());
  const FloatscopeCall call{.name = name,
                            .role = kFsUpdate,
                            .unscanned_input = !scanning,
                            .sequence = {0, -1},
                            .inputs = inputs.data(),
                            .input_count = scanning ? inputs.size() : 0,
                            .scalars = scalars.data(),
                            .scalar_count = scalars.size()};
  if (void* token = BeginOperator(&call)) {
    EndOperator(token, update.gradients.data(), update.gradients.size(), 0, kFsReturned);
  }
}

void Session::NoteScaler() {
  const Position position = locator_->Locate();
  const std::lock_guard lock(mutex_);
  const FloatscopeCall call{.name = emitter_.Intern("amp::GradScaler")};
  emitter_.Send(0, wire::Operator{.site = SiteOf(call, position, Thread())});
}

}  // namespace floatscope::probe
