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

// Its TensorImpl; null for anything but a tensor. For use inside WithoutOverrides.
inline void* ImplOf(Object* object) {
  static Object* const tensor_type = Global("torch", "Tensor").release();
  static Object* const name = api.PyUnicode_InternFromString("_cdata");
  const ssize_t impl =
      IsInstance(object, tensor_type) ? Integer(Ref(api.PyObject_GetAttr(object, name))) : -1;
  return impl != -1 ? reinterpret_cast<void*>(impl) : nullptr;  // NOLINT(performance-no-int-to-ptr)
}

// False for anything but a tensor of floating-point values; of a DTensor, it describes this rank's
// part. For use inside WithoutOverrides.
inline bool Describe(Object* object, const FloatscopeAdapter& adapter,
                     FloatscopeTensor& described) {
  const auto describe_own = [&](Object* tensor) {
    void* impl = ImplOf(tensor);
    return impl != nullptr && adapter.describe(impl, &described);
  };
  return describe_own(object) ||
         (IsInstance(object, Global("torch.distributed.tensor", "DTensor")) &&
          describe_own(Attribute(object, "_local_tensor")));
}

}  // namespace floatscope::python
