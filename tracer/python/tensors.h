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

// The TensorImpl; null for anything but a tensor. For use inside WithoutOverrides.
inline void* ImplOf(Object* object) {
  static Object* const tensor_type = Global("torch", "Tensor").release();
  const ssize_t address =
      IsInstance(object, tensor_type) ? Integer(Attribute(object, "_cdata")) : -1;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return address == -1 ? nullptr : reinterpret_cast<void*>(address);
}

}  // namespace floatscope::python
