// Asks for CUPTI as torch.profiler does: from a library that is linked to it.

#include <cupti.h>

extern "C" __attribute__((visibility("default"))) int fake_start_profiler() {
  CUpti_SubscriberHandle subscriber = nullptr;
  return cuptiSubscribe(
      &subscriber, [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {}, nullptr);
}
