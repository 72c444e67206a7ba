#include "tracer/probe/scanner.h"

#include <dlfcn.h>

#include <algorithm>
#include <utility>

#include "kernels/cpu/scan.h"
#include "tracer/probe/tuple_map.h"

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

std::optional<View> View::Of(const FloatscopeTensor& tensor) {
  const auto dtype = static_cast<DType>(tensor.dtype);
  const int64_t bytes = FormatOf(dtype).bytes;
  const int64_t capacity = static_cast<int64_t>(tensor.storage_bytes) / bytes;
  const auto layout = MakeLayout({tensor.sizes, tensor.rank}, {tensor.strides, tensor.rank});
  if (!layout || layout->count == 0 || tensor.storage_data == nullptr || tensor.offset < 0 ||
      layout->extent > capacity - tensor.offset) {
    return std::nullopt;
  }
  View view{
      .storage = tensor.storage,
      .storage_data = static_cast<const std::byte*>(tensor.storage_data),
      .storage_bytes = capacity * bytes,
      .region = {tensor.offset * bytes, (tensor.offset + layout->extent) * bytes, 0, dtype},
      .layout = *layout,
      .value = {.use = {.argument = tensor.argument, .element = tensor.element}, .dtype = dtype}};
  for (int i = 0; i < layout->rank && !layout->dense(); ++i) {
    view.region.gaps = Mix(Mix(view.region.gaps, layout->axes[i].size), layout->axes[i].stride) | 1;
  }
  view.value.rank = std::min<uint32_t>(tensor.rank, wire::Value::kMaxRank);
  std::copy_n(tensor.sizes, view.value.rank, view.value.shape.begin());
  return view;
}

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
  cpu::ScanOptions options;
  if (gomp_parallel != nullptr && cpu::WorthThreads(view.layout, view.region.dtype)) {
    options.runner = RunOnOpenMp;
    options.threads = adapter_.thread_count();
  }
  wire::Value value = view.value;
  value.stats = cpu::Scan(view.storage_data + view.region.begin, view.layout, value.dtype, options);
  return value;
}

void Scanner::BeforeFork() {
  constexpr int kSoftPause = 1;
  if (std::exchange(started_threads, false) && omp_pause_resource_all != nullptr) {
    omp_pause_resource_all(kSoftPause);
  }
}

}  // namespace floatscope::probe
