// Finds torch's current CUDA stream, without CUDA's headers or torch's CUDA libraries at build
// time. Part of adapter.cc, and like it valid C++17.
#pragma once

#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <dlfcn.h>

#include <exception>

namespace floatscope::adapter {

// Newer versions of torch.
template <typename Stream>
auto NativeHandle(Stream stream, void** handle, int /*preferred*/)
    -> decltype(stream.native_handle(), bool()) {
  *handle = stream.native_handle();
  return true;
}

// Older ones tell it only through the C interface of their CUDA library. A stream's id is no
// handle.
template <typename Stream>
bool NativeHandle(Stream stream, void** handle, ...) {
  static const auto kQuery = [] {
    void* library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    void* query =
        library != nullptr ? dlsym(library, "aoti_torch_get_current_cuda_stream") : nullptr;
    dlerror();
    return reinterpret_cast<int32_t (*)(int32_t, void**)>(query);
  }();
  return kQuery != nullptr && kQuery(stream.device_index(), handle) == 0;
}

inline bool CurrentStream(int device_index, void** handle) {
  try {
    const c10::Device device(c10::kCUDA, static_cast<c10::DeviceIndex>(device_index));
    return NativeHandle(c10::impl::getDeviceGuardImpl(c10::kCUDA)->getStream(device), handle, 0);
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace floatscope::adapter
