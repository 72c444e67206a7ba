// Asks for CUPTI as torch.profiler does: from a library that is linked to it.

#include <cupti.h>

extern "C" __attribute__((visibility("default"))) int fake_start_profiler(
    [[maybe_unused]] bool in_the_newer_way) {
  CUpti_SubscriberHandle subscriber = nullptr;
  const auto ignore = [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {};
#if CUPTI_API_VERSION >= 130000
  if (in_the_newer_way) return cuptiSubscribe_v2(&subscriber, ignore, nullptr, nullptr);
#endif
  return cuptiSubscribe(&subscriber, ignore, nullptr);
}
