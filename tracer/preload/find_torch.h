#pragma once

#include <link.h>

#include <cstring>

namespace floatscope::preload {

// The path by which this process has loaded libtorch, or null.
inline const char* FindTorch() {
  const char* found = nullptr;
  const auto visit = [](dl_phdr_info* object, size_t /*size*/, void* path) {
    const char* slash = std::strrchr(object->dlpi_name, '/');
    if (slash == nullptr || std::strcmp(slash, "/libtorch_cpu.so") != 0) return 0;
    *static_cast<const char**>(path) = object->dlpi_name;
    return 1;
  };
  dl_iterate_phdr(visit, static_cast<void*>(&found));
  return found;
}

}  // namespace floatscope::preload
