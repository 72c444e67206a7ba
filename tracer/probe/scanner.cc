#include "tracer/probe/scanner.h"

#include <dlfcn.h>

#include <utility>

#include "kernels/cpu/inspect.h"
#include "kernels/cpu/scan.h"

namespace floatscope::probe {
namespace {

// GNU's entry points; LLVM's and Intel's runtimes have the first too, and are safe across fork.
void (*gomp_parallel)(void (*)(void*), void*, unsigned, unsigned) = nullptr;
int (*omp_pause_resource_all)(int) = nullptr;
thread_local bool started_threads = false;

void RunOnOpenMp(void (*work)(void*), void* context, int threads) {
  started_threads = true;
  gomp_parallel(work, context, threads, 0);
}

}  // namespace

Scanner::Scanner(void* libtorch, const FloatscopeAdapter& adapter) : adapter_(adapter) {
  gomp_parallel = reinterpret_cast<decltype(gomp_parallel)>(dlsym(libtorch, "GOMP_parallel"));
  // Which runtime serves torch is decided by where that symbol is, not by what else is loaded.
  Dl_info runtime;
  if (gomp_parallel == nullptr || dladdr(reinterpret_cast<void*>(gomp_parallel), &runtime) == 0) {
    return;
  }
  void* library = dlopen(runtime.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  if (library != nullptr && dlsym(library, "__kmpc_fork_call") == nullptr) {
    omp_pause_resource_all =
        reinterpret_cast<int (*)(int)>(dlsym(library, "omp_pause_resource_all"));
    if (omp_pause_resource_all == nullptr) gomp_parallel = nullptr;
  }
}

wire::Value Scanner::Scan(const View& view) const {
  if (view.on_gpu()) return view.value;
  cpu::ScanOptions options;
  if (gomp_parallel != nullptr && cpu::WorthThreads(view.layout, view.region.dtype)) {
    options.runner = RunOnOpenMp;
    options.threads = adapter_.thread_count();
  }
  wire::Value value = view.value;
  value.stats = cpu::Scan(view.data(), view.layout, value.dtype, options);
  value.details = cpu::Inspect(view.data(), view.layout, value.dtype, value.stats, view.wishes);
  return value;
}

void Scanner::BeforeFork() {
  constexpr int kSoftPause = 1;
  if (std::exchange(started_threads, false) && omp_pause_resource_all != nullptr) {
    omp_pause_resource_all(kSoftPause);
  }
}

}  // namespace floatscope::probe
