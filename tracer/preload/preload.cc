// Loaded into every process of the command, shells included. It waits for torch, then loads the
// probe. It may need nothing but libc: a preloaded libstdc++ would take the place of the newer one
// that a conda environment's torch needs.

#include <dlfcn.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tracer/preload/find_torch.h"
#include "tracer/preload/yield_cupti.h"

namespace {

std::atomic<bool> attached;

// The probe lies beside this library's real file.
void* OpenProbe() {
  Dl_info self;
  char path[PATH_MAX + sizeof(FLOATSCOPE_PROBE_NAME)];
  if (dladdr(&attached, &self) == 0 || realpath(self.dli_fname, path) == nullptr) return nullptr;
  std::memcpy(std::strrchr(path, '/') + 1, FLOATSCOPE_PROBE_NAME, sizeof(FLOATSCOPE_PROBE_NAME));
  return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

void AttachIfTorchIsLoaded() {
  const char* libtorch = floatscope::preload::FindTorch();
  if (libtorch == nullptr || attached.exchange(true)) return;
  const int saved_errno = errno;
  void* probe = OpenProbe();
  void* attach = probe != nullptr ? dlsym(probe, "floatscope_attach") : nullptr;
  if (attach != nullptr) {
    floatscope::preload::yield_cupti =
        reinterpret_cast<void (*)()>(dlsym(probe, "floatscope_yield_cupti"));
    reinterpret_cast<void (*)(const char*)>(attach)(libtorch);
  } else {
    const char* reason = dlerror();
    std::fprintf(stderr, "floatscope: this process is not traced: %s; reinstall floatscope\n",
                 reason != nullptr ? reason : "cannot find " FLOATSCOPE_PROBE_NAME);
  }
  errno = saved_errno;
}

// Python calls this for every audit event. `import torch` loads libtorch and then goes on to
// import hundreds of modules, long before the first operator. Watching imports rather than dlopen
// leaves the loader's search paths as they are.
int OnAuditEvent(const char* event, void* /*arguments*/, void* /*data*/) {
  if (!attached.load(std::memory_order_relaxed) && std::strcmp(event, "import") == 0) {
    AttachIfTorchIsLoaded();
  }
  return 0;
}

__attribute__((constructor)) void Start() {
  if (std::getenv("FLOATSCOPE_SOCKET") == nullptr) return;
  AttachIfTorchIsLoaded();
  using AddHook = int (*)(int (*)(const char*, void*, void*), void*);
  if (void* add_hook = dlsym(RTLD_DEFAULT, "PySys_AddAuditHook")) {
    reinterpret_cast<AddHook>(add_hook)(OnAuditEvent, nullptr);
  } else {
    dlerror();  // The program must not find our failed lookup there.
  }
}

}  // namespace
