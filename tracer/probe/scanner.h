// Takes the statistics of views in host memory.
#pragma once

#include "kernels/cpu/targets.h"
#include "tracer/probe/view.h"

namespace floatscope::probe {

class Scanner {
 public:
  // `libtorch` is a dlopen handle. Large tensors are scanned on torch's own OpenMP threads: a pool
  // of ours would compete with them while they spin between operators.
  Scanner(void* libtorch, const FloatscopeAdapter& adapter);

  // For a view on a GPU the result has only the count: GpuScanner sees to the rest.
  void Scan(const View& view, wire::Value& value) const;
  // For the output of an operator, and the operands that it may have.
  void Scan(const FloatscopeTensor& output, std::span<const FloatscopeTensor> operands, View& view,
            wire::Value& value) const;

  // GNU OpenMP hangs in a child that was forked while its threads existed. The program may fork
  // safely only because it has not started them, so stop them if a scan did.
  static void BeforeFork();

 private:
  const FloatscopeAdapter& adapter_;
  cpu::DenseKernel kernel_ = cpu::BestTarget().kernel;
};

}  // namespace floatscope::probe
