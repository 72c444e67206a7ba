// Finds a function or a variable in a library that is not linked.
#pragma once

#include <dlfcn.h>

namespace floatscope::probe {

// Returns false, and leaves `pointer` null, if there is none.
template <typename Pointer>
bool FindSymbol(void* library, const char* name, Pointer& pointer) {
  pointer = reinterpret_cast<Pointer>(dlsym(library, name));
  return pointer != nullptr;
}

}  // namespace floatscope::probe
