#include "tracer/probe/scanner.h"

#include <dlfcn.h>

#include <utility>

#include "kernels/cpu/inspect.h"
#include "kernels/cpu/scan.h"
#include "tracer/probe/operands.h"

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

void Scanner::Scan(const View& view, wire::Value& value) const {
  value = view.value;
  if (view.on_gpu()) return;
  double squares = 0;
  cpu::ScanOptions options{.kernel = kernel_,
                           .sum_of_squares = view.wishes.sum_of_squares ? &squares : nullptr};
  if (gomp_parallel != nullptr && cpu::WorthThreads(view.layout, view.region.dtype)) {
    options.runner = RunOnOpenMp;
    options.threads = adapter_.thread_count();
  }
  value.stats = cpu::Scan(view.data(), view.layout, value.dtype, options);
  if (!value.stats.finite() || IsSampled(value.dtype, view.layout.dense())) {
    value.details = cpu::Inspect(view.data(), view.layout, value.dtype, value.stats);
  }
  value.details.sum_of_squares = squares;
}

void Scanner::Scan(const FloatscopeTensor& output, std::span<const FloatscopeTensor> operands,
                   View& view, wire::Value& value) const {
  Scan(view, value);
  // A GPU must be told beforehand. On the host they are located only when there is something to
  // show.
  if (operands.empty() || (!view.on_gpu() && value.stats.finite())) return;
  WishForOperands(output, operands, view);
  value.operand_arguments = view.value.operand_arguments;
  value.operand_dtypes = view.value.operand_dtypes;
  if (!view.on_gpu()) cpu::ReadOperands(view.wishes.operands, value.details);
}

void Scanner::BeforeFork() {
  constexpr int kSoftPause = 1;
  if (std::exchange(started_threads, false) && omp_pause_resource_all != nullptr) {
    omp_pause_resource_all(kSoftPause);
  }
}

}  // namespace floatscope::probe
