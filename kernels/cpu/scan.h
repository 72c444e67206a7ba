// Statistics of a tensor in host memory.
#pragma once

#include "kernels/cpu/targets.h"
#include "kernels/layout.h"
#include "kernels/stats.h"

namespace floatscope::cpu {

// Runs `work(context)` on up to `threads` threads, and returns when all have finished.
using ParallelRunner = void (*)(void (*work)(void*), void* context, int threads);

struct ScanOptions {
  DenseKernel kernel = BestTarget().kernel;
  // The kernels own no threads: they borrow the caller's, and only for a large tensor.
  ParallelRunner runner = nullptr;
  int threads = 1;
  // If set, it gets that of the finite elements. Only for a dense tensor.
  double* sum_of_squares = nullptr;
};

// Whether the tensor is large enough to repay waking threads. At such a size the operator has just
// used them, so they are still spinning, and have its result in their caches.
inline bool WorthThreads(const Layout& layout, DType dtype) {
  return layout.count > 1 << 15 && layout.count >= (1 << 18) / FormatOf(dtype).bytes;
}

// Reads only the elements of `layout`, the first of which is at `data`.
RawStats Scan(const void* data, const Layout& layout, DType dtype, const ScanOptions& options = {});

// Of the elements from ordinal `begin` up to `end`.
RawStats ScanPart(const void* data, const Layout& layout, DType dtype, int64_t begin, int64_t end);

}  // namespace floatscope::cpu
