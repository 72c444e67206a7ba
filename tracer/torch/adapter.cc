// The only code that knows torch: a global RecordFunction callback that reports to the probe.
//
// It is installed as source, and built on first use against the torch that the command loads. So
// it is one translation unit, valid C++17, and includes few of torch's headers. It must be built
// with NDEBUG, as torch is: that changes the layout of RecordFunction.

#include <ATen/Parallel.h>
#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/ops/scalar_tensor.h>
#include <c10/core/GradMode.h>
#include <c10/util/SmallVector.h>
#include <torch/version.h>

#include <exception>
#include <memory>

#include "tracer/torch/operator_table.h"
#include "tracer/torch/streams.h"
#include "tracer/torch/tensors.h"

#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR < 204
#error "floatscope needs torch 2.4 or later"
#endif

// Declared here because their headers bring in all of ATen, and triple the time to build.
namespace at::autocast {
TORCH_API at::ScalarType get_autocast_dtype(at::DeviceType device_type);
}  // namespace at::autocast
namespace torch::autograd {
TORCH_API int get_current_graph_task_id();
}  // namespace torch::autograd

namespace floatscope::adapter {
namespace {

using Tensors = c10::SmallVector<FloatscopeTensor, 8>;

std::atomic<const FloatscopeProbe*> the_probe;
OperatorTable operators;

// Set inside a recorded operator, so that each computation is recorded once; and inside the probe,
// where Python's collector might run one.
thread_local bool muted = false;
// An autocast kernel turns autocast off for what it calls.
thread_local FloatscopeDType enclosing_autocast = kFsNoDType;
thread_local FloatscopeRules enclosing_rules{};

template <typename T>
class Override {
 public:
  Override(T& variable, T value) : variable_(variable), old_(std::exchange(variable, value)) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = old_; }

 private:
  T& variable_;
  T old_;
};

// A scope whose end matters.
struct Scope : at::ObserverContext {
  virtual void End(const at::RecordFunction& function, const FloatscopeProbe& probe) = 0;
};

struct NotifyingScope final : Scope {
  explicit NotifyingScope(void (*at_end)()) : notify(at_end) {}
  void End(const at::RecordFunction& /*function*/, const FloatscopeProbe& /*probe*/) override {
    notify();
  }
  void (*notify)();
};

struct AutocastScope final : Scope {
  AutocastScope(FloatscopeDType dtype, FloatscopeRules rules)
      : outer(std::exchange(enclosing_autocast, dtype)),
        outer_rules(std::exchange(enclosing_rules, rules)) {}
  void End(const at::RecordFunction& /*function*/, const FloatscopeProbe& /*probe*/) override {
    enclosing_autocast = outer;
    enclosing_rules = outer_rules;
  }
  FloatscopeDType outer;
  FloatscopeRules outer_rules;
};

FloatscopeRules RulesFor(const Operator& op) {
  FloatscopeRules rules = enclosing_rules;
  if (rules.cuda == 0 && op.autocast_kernels.has(c10::DispatchKey::AutocastCUDA))
    rules.cuda = op.name;
  if (rules.cpu == 0 && op.autocast_kernels.has(c10::DispatchKey::AutocastCPU)) rules.cpu = op.name;
  return rules;
}

// Returns false if the tensor has values that the probe cannot be given.
bool AddTensor(const at::Tensor& tensor, uint32_t argument, uint32_t element, Tensors& tensors,
               const FloatscopeProbe& probe) {
  FloatscopeTensor described{};
  const Description description = DescribeTensor(tensor.unsafeGetTensorImpl(), described);
  described.argument = argument;
  described.element = element;
  if (description.has_values) tensors.push_back(described);
  if (description.blind_spot != nullptr) probe.blind_spot(description.blind_spot);
  return description.blind_spot == nullptr;
}

struct OperatorScope final : Scope {
  // Inputs can be read only at the start, so those that will be written are kept, and operands.
  struct Kept {
    at::Tensor tensor;
    uint32_t argument;
    uint32_t element;
  };

  void End(const at::RecordFunction& function, const FloatscopeProbe& probe) override {
    muted = false;
    if (token == nullptr) return;
    const Override<bool> quiet(muted, true);
    Tensors outputs;
    if (std::uncaught_exceptions() > exceptions) {
      return probe.end_operator(token, nullptr, 0, 0, kFsThrew);
    }
    const std::vector<c10::IValue>& results = function.outputs();
    uint32_t place = 0;
    for (size_t i = 0; i < results.size() && i < op->new_returns.size(); ++i) {
      if (!op->new_returns[i]) continue;
      ForEachTensor(results[i], place, [&](const at::Tensor& tensor, uint32_t element) {
        AddTensor(tensor, 0, element, outputs, probe);
      });
    }
    for (const Kept& w : written) AddTensor(w.tensor, w.argument, w.element, outputs, probe);
    const size_t count = outputs.size();
    for (const Kept& operand : operands)
      AddTensor(operand.tensor, operand.argument, 0, outputs, probe);
    probe.end_operator(token, outputs.data(), count, outputs.size() - count,
                       op->treatment == Treatment::kCollective   ? kFsInFlight
                       : op->treatment == Treatment::kRecordBoth ? kFsReturnedFromOthers
                                                                 : kFsReturned);
  }

  const Operator* op = nullptr;
  void* token = nullptr;
  int exceptions = std::uncaught_exceptions();
  c10::SmallVector<Kept, 3> written;
  c10::SmallVector<Kept, 2> operands;
};

struct AllocationScope final : Scope {
  explicit AllocationScope(bool is_empty) : empty(is_empty) {}
  void End(const at::RecordFunction& function, const FloatscopeProbe& probe) override {
    muted = false;
    const Override<bool> quiet(muted, true);
    FloatscopeTensor tensor{};
    if (!function.outputs().empty() && function.outputs()[0].isTensor() &&
        DescribeTensor(function.outputs()[0].unsafeToTensorImpl(), tensor).has_values) {
      probe.note_allocation(&tensor, empty);
    }
  }
  bool empty;
};

FloatscopeSequence SequenceOf(const at::RecordFunction& function) {
  return {at::RecordFunction::currentThreadId(), function.seqNr()};
}

bool InBackward() { return torch::autograd::get_current_graph_task_id() >= 0; }

// What the arguments say about how the call will be dispatched.
struct Dispatch {
  explicit Dispatch(c10::ArrayRef<const c10::IValue> values) {
    for (const c10::IValue& value : values) {
      uint32_t place = 0;
      ForEachTensor(value, place, [this](const at::Tensor& tensor, uint32_t /*element*/) {
        if (!tensor.unsafeGetTensorImpl()->is_wrapped_number()) keys = keys | tensor.key_set();
        records_grad = records_grad || tensor.requires_grad();
      });
    }
    records_grad = records_grad && c10::GradMode::is_enabled();
    const auto is_on = [this](c10::DispatchKey key) {
      return keys.has(key) && !c10::impl::tls_is_dispatch_key_excluded(key);
    };
    if (is_on(c10::DispatchKey::AutocastCUDA)) {
      autocast_key = c10::DispatchKey::AutocastCUDA;
      autocast = DTypeOf(at::autocast::get_autocast_dtype(c10::kCUDA));
    } else if (is_on(c10::DispatchKey::AutocastCPU)) {
      autocast_key = c10::DispatchKey::AutocastCPU;
      autocast = DTypeOf(at::autocast::get_autocast_dtype(c10::kCPU));
    }
  }

  c10::DispatchKeySet keys;
  bool records_grad = false;
  std::optional<c10::DispatchKey> autocast_key;
  FloatscopeDType autocast = enclosing_autocast;
};

// Of a list, the first.
// NOLINTNEXTLINE(misc-no-recursion)
std::optional<double> NumberIn(const c10::IValue& value, const Argument& argument) {
  if (argument.dtype && value.isInt()) return DTypeOf(value.toScalarType());
  if (!argument.number) return std::nullopt;
  if (value.isList() && !value.toListRef().empty()) return NumberIn(value.toListRef()[0], argument);
  if (value.isDouble()) return value.toDouble();
  if (value.isInt()) return static_cast<double>(value.toInt());
  if (value.isBool()) return value.toBool() ? 1 : 0;
  return std::nullopt;
}

// Python's `x + 1e-8` arrives as a 0-dim tensor.
std::optional<double> WrappedNumber(const at::Tensor& tensor) {
  if (!tensor.unsafeGetTensorImpl()->is_wrapped_number() || !tensor.is_cpu()) return std::nullopt;
  const void* data = tensor.const_data_ptr();
  if (data == nullptr) return std::nullopt;
  if (tensor.scalar_type() == c10::kDouble) return *static_cast<const double*>(data);
  if (tensor.scalar_type() != c10::kLong) return std::nullopt;
  return static_cast<double>(*static_cast<const int64_t*>(data));
}

std::unique_ptr<Scope> Record(const at::RecordFunction& function, const Operator& op,
                              const Dispatch& dispatch, const FloatscopeProbe& probe) {
  const c10::ArrayRef<const c10::IValue> values = function.inputs();
  auto scope = std::make_unique<OperatorScope>();
  scope->op = &op;
  FloatscopeCall call{op.name, op.role, dispatch.autocast, InBackward(), dispatch.records_grad};
  call.sequence = SequenceOf(function);
  call.rules = RulesFor(op);
  const auto flag = [&](int index, bool otherwise) {
    return index >= 0 && values[index].isBool() ? values[index].toBool() : otherwise;
  };
  const bool training = flag(op.training_flag, true);
  call.copies = op.non_blocking_flag >= 0;
  call.non_blocking = flag(op.non_blocking_flag, false);
  Tensors inputs;
  c10::SmallVector<FloatscopeScalar, 8> scalars;
  for (size_t i = 0; i < values.size(); ++i) {
    const Argument& argument = op.arguments[i];
    if (const auto number = NumberIn(values[i], argument))
      scalars.push_back({*number, argument.name});
    uint32_t place = 0;
    ForEachTensor(values[i], place, [&](const at::Tensor& tensor, uint32_t element) {
      if (const auto number = WrappedNumber(tensor)) {
        return scalars.push_back({*number, argument.name});
      }
      if (op.role == kFsSeed && tensor.numel() != 1) {
        call.role = kFsOrdinary;
      } else if (argument.read && !AddTensor(tensor, argument.name, element, inputs, probe)) {
        call.unscanned_input = true;
      }
      if (argument.written || (argument.running_statistic && training)) {
        scope->written.push_back({tensor, argument.name, element});
      } else if (op.has_domain) {
        scope->operands.push_back({tensor, argument.name, element});
      }
    });
  }
  call.inputs = inputs.data();
  call.input_count = inputs.size();
  call.scalars = scalars.data();
  call.scalar_count = scalars.size();
  scope->token = probe.begin_operator(&call);
  if (op.blind_spot != nullptr) probe.blind_spot(op.blind_spot);
  return scope;
}

// Sets `mute` if what the function calls is not to be recorded.
std::unique_ptr<Scope> BeginFunction(const at::RecordFunction& function,
                                     const FloatscopeProbe& probe, bool& mute) {
  const Operator* op = operators.Find(function, probe);
  if (op == nullptr) {  // A custom autograd Function, or a label of torch's own.
    if (std::string_view(function.name()) == "CompiledFunction") probe.note_compiled();
    if (function.seqNr() >= 0) probe.note_forward(SequenceOf(function), InBackward());
    return nullptr;
  }
  if (op->treatment == Treatment::kAllocate || op->treatment == Treatment::kAdopt) {
    mute = true;  // In deterministic mode, torch.empty fills its memory with NaN.
    return std::make_unique<AllocationScope>(op->treatment == Treatment::kAllocate);
  }
  const Dispatch dispatch(function.inputs());
  const bool refused =
      op->refused_by_cuda_autocast && dispatch.autocast_key == c10::DispatchKey::AutocastCUDA;
  // An autocast kernel casts and calls the operator again. Looking inside shows a cast that
  // overflows.
  if (!refused && dispatch.autocast_key && op->autocast_kernels.has(*dispatch.autocast_key)) {
    return std::make_unique<AutocastScope>(dispatch.autocast, RulesFor(*op));
  }
  if (op->treatment == Treatment::kLookInside || IsWrapper(dispatch.keys) ||
      function.inputs().size() != op->arguments.size()) {
    if (dispatch.records_grad) probe.note_forward(SequenceOf(function), InBackward());
    if (op->autocast_kernels.empty()) return nullptr;
    return std::make_unique<AutocastScope>(enclosing_autocast, RulesFor(*op));
  }
  std::unique_ptr<Scope> scope = Record(function, *op, dispatch, probe);
  mute = op->treatment != Treatment::kRecordBoth;
  return scope;
}

std::unique_ptr<Scope> Begin(const at::RecordFunction& function, const FloatscopeProbe& probe,
                             bool& mute) {
  if (function.scope() == at::RecordScope::FUNCTION) return BeginFunction(function, probe, mute);
  if (function.scope() == at::RecordScope::BACKWARD_FUNCTION) {
    if (StartsWith(function.name(), "CompiledFunction")) probe.note_compiled();
    probe.begin_node(function.name(), {function.forwardThreadId(), function.seqNr()},
                     torch::autograd::get_current_graph_task_id());
    return std::make_unique<NotifyingScope>(probe.end_node);
  }
  if (!StartsWith(function.name(), "Optimizer.step#")) return nullptr;
  probe.begin_optimizer();
  return std::make_unique<NotifyingScope>(probe.end_optimizer);
}

std::unique_ptr<at::ObserverContext> OnStart(const at::RecordFunction& function) {
  // In a parallel region, this thread is doing part of another thread's operator.
  if (muted || at::in_parallel_region()) return nullptr;
  const FloatscopeProbe& probe = *the_probe.load();
  std::unique_ptr<Scope> scope;
  bool mute = false;
  try {
    const Override<bool> quiet(muted, true);
    scope = Begin(function, probe, mute);
  } catch (const std::exception& error) {
    probe.fail(error.what());
  }
  muted = mute;
  return scope;
}

void OnEnd(const at::RecordFunction& function, at::ObserverContext* context) {
  if (context == nullptr) return;
  const FloatscopeProbe& probe = *the_probe.load();
  try {
    static_cast<Scope*>(context)->End(function, probe);
  } catch (const std::exception& error) {
    probe.fail(error.what());
  }
}

void Listen(bool on) {
  static at::CallbackHandle callback = 0;
  if (on == (callback != 0)) return;
  if (!on) return at::removeCallback(std::exchange(callback, 0));
  callback = at::addGlobalCallback(
      at::RecordFunctionCallback(OnStart, OnEnd)
          .needsInputs(true)
          .needsOutputs(true)
          .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION,
                   at::RecordScope::USER_SCOPE}));
}

// An adapter that does not match its torch can load and then see nothing, or see nonsense.
bool SeesAKnownOperator(const FloatscopeProbe& real) {
  constexpr float kValue = 1.5F;
  static bool seen = false;
  static FloatscopeProbe probe = real;
  probe.begin_operator = [](const FloatscopeCall* call) -> void* {
    return call->scalar_count > 0 && call->scalars[0].value == kValue ? &seen : nullptr;
  };
  probe.end_operator = [](void*, const FloatscopeTensor* outputs, size_t count, size_t,
                          FloatscopeEnding) {
    seen = count == 1 && outputs->dtype == kFsFloat32 && outputs->storage_bytes == sizeof(kValue) &&
           *static_cast<const float*>(outputs->storage_data) == kValue;
  };
  the_probe = &probe;
  Listen(true);
  at::scalar_tensor(kValue, at::TensorOptions().dtype(c10::kFloat).device(c10::kCPU));
  Listen(seen);
  the_probe = &real;
  return seen;
}

c10::StorageImpl* AsStorage(void* storage) { return static_cast<c10::StorageImpl*>(storage); }

void FillIn(FloatscopeAdapter& adapter) {
  adapter.torch_version = TORCH_VERSION;
  adapter.retain = [](void* storage) { c10::raw::weak_intrusive_ptr::incref(AsStorage(storage)); };
  adapter.release = [](void* storage) { c10::raw::weak_intrusive_ptr::decref(AsStorage(storage)); };
  adapter.expired = [](void* storage) {
    return c10::raw::weak_intrusive_ptr::use_count(AsStorage(storage)) == 0;
  };
  adapter.describe = [](void* impl, FloatscopeTensor* tensor) {
    try {
      return DescribeTensor(static_cast<const c10::TensorImpl*>(impl), *tensor).has_values;
    } catch (const std::exception&) {
      return false;  // An exception cannot cross into the probe, which has its own C++ runtime.
    }
  };
  adapter.without_overrides = [](void (*work)(void*), void* context) {
    using State = at::impl::PythonTorchFunctionTLS;
    const auto before = State::get_disabled_state();
    State::set_disabled_state(at::impl::TorchFunctionDisabledState::ALL_DISABLED);
    work(context);
    State::set_disabled_state(before);
  };
  adapter.thread_count = at::get_num_threads;
  adapter.current_stream = CurrentStream;
  adapter.is_muted = [] { return muted; };
  adapter.listen = Listen;
}

}  // namespace
}  // namespace floatscope::adapter

extern "C" __attribute__((visibility("default"))) const char* floatscope_install(
    const FloatscopeProbe* probe, FloatscopeAdapter* adapter) {
  floatscope::adapter::FillIn(*adapter);
  try {
    if (floatscope::adapter::SeesAKnownOperator(*probe)) return nullptr;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the test has failed.
  }
  return "the adapter failed its self-test; torch's headers may not match its libraries, so "
         "reinstall torch";
}
