// From Python's tensors to those that the adapter can describe. Everything here needs the GIL.
#pragma once

#include "tracer/probe/interface.h"
#include "tracer/python/api.h"

namespace floatscope::python {

// Inside `work`, reading a tensor's attribute runs no user code.
template <typename Work>
void WithoutOverrides(const FloatscopeAdapter& adapter, Work work) {
  adapter.without_overrides([](void* own) { (*static_cast<Work*>(own))(); }, &work);
}

// False for anything but a tensor of floating-point values; of a DTensor, it describes this rank's
// part. For use inside WithoutOverrides.
inline bool Describe(Object* object, const FloatscopeAdapter& adapter,
                     FloatscopeTensor& described) {
  static Object* const tensor_type = Global("torch", "Tensor").release();
  const auto describe_own = [&](Object* tensor) {
    const ssize_t impl =
        IsInstance(tensor, tensor_type) ? Integer(Attribute(tensor, "_cdata")) : -1;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return impl != -1 && adapter.describe(reinterpret_cast<void*>(impl), &described);
  };
  return describe_own(object) ||
         (IsInstance(object, Global("torch.distributed.tensor", "DTensor")) &&
          describe_own(Attribute(object, "_local_tensor")));
}

}  // namespace floatscope::python
