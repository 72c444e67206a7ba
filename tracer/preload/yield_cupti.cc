// A process can have only one CUPTI subscriber. When torch.profiler asks for that place, its call
// lands here first, so that the probe can leave it.

#include "tracer/preload/yield_cupti.h"

#include <dlfcn.h>

#include "tracer/cuda/cupti_abi.h"

std::atomic<void (*)()> floatscope::preload::yield_cupti;

namespace {

// The function that `caller` would have got without us. A library that Python has loaded is not in
// the global scope, so its own dependencies are searched first.
void* FindReal(const char* name, void* ours, void* caller) {
  if (void (*yield)() = floatscope::preload::yield_cupti) yield();
  Dl_info info;
  void* library =
      dladdr(caller, &info) != 0 ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  void* real = library != nullptr ? dlsym(library, name) : nullptr;
  if (library != nullptr) dlclose(library);
  if (real == nullptr || real == ours) real = dlsym(RTLD_NEXT, name);
  dlerror();
  return real;
}

}  // namespace

extern "C" __attribute__((visibility("default"))) int cuptiSubscribe(void* subscriber,
                                                                     void* callback,
                                                                     void* context) {
  const auto real = reinterpret_cast<decltype(&cuptiSubscribe)>(FindReal(
      "cuptiSubscribe", reinterpret_cast<void*>(cuptiSubscribe), __builtin_return_address(0)));
  return real != nullptr ? real(subscriber, callback, context)
                         : floatscope::cuda::cupti::kNotInitialized;
}

extern "C" __attribute__((visibility("default"))) int cuptiSubscribe_v2(void* subscriber,
                                                                        void* callback,
                                                                        void* context,
                                                                        void* options) {
  const auto real = reinterpret_cast<decltype(&cuptiSubscribe_v2)>(
      FindReal("cuptiSubscribe_v2", reinterpret_cast<void*>(cuptiSubscribe_v2),
               __builtin_return_address(0)));
  return real != nullptr ? real(subscriber, callback, context, options)
                         : floatscope::cuda::cupti::kNotInitialized;
}
