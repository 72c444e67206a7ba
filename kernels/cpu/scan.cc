#include "kernels/cpu/scan.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>

namespace floatscope::cpu {
namespace {

// Shorter runs are copied together first, to spread the kernel's fixed cost.
constexpr int64_t kDirectRunBytes = 2048;
constexpr int64_t kGatherBytes = 8192;

struct Job {
  const std::byte* data;
  const Layout& layout;
  DType dtype;
  DenseKernel kernel;
  bool takes_squares;
};

// Calls `visit(offset, length)` for each run along the innermost axis in elements [begin, end).
template <typename Visitor>
void ForEachRun(const Layout& layout, int64_t begin, int64_t end, Visitor visit) {
  std::array<int64_t, Layout::kMaxAxes> index{};
  int64_t offset = 0;
  for (int64_t axis = 0, rest = begin; axis < layout.rank; ++axis) {
    index[axis] = rest % layout.axes[axis].size;
    rest /= layout.axes[axis].size;
    offset += index[axis] * layout.axes[axis].stride;
  }
  while (begin < end) {
    const int64_t length = std::min(end - begin, layout.axes[0].size - index[0]);
    visit(offset, length);
    begin += length;
    offset -= index[0] * layout.axes[0].stride;
    index[0] = 0;
    for (int axis = 1; axis < layout.rank; ++axis) {
      if (++index[axis] < layout.axes[axis].size) {
        offset += layout.axes[axis].stride;
        break;
      }
      offset -= (index[axis] - 1) * layout.axes[axis].stride;
      index[axis] = 0;
    }
  }
}

template <int64_t kBytes>
void ScanStrided(const Job& job, int64_t begin, int64_t end, RawStats& stats) {
  constexpr int64_t kCapacity = kGatherBytes / kBytes;
  const int64_t stride = job.layout.axes[0].stride;
  std::array<std::byte, kGatherBytes> gathered;
  int64_t held = 0;
  ForEachRun(job.layout, begin, end, [&](int64_t offset, int64_t length) {
    if (stride == 1 && length * kBytes >= kDirectRunBytes) {
      return job.kernel(job.data + offset * kBytes, length, job.dtype, stats, nullptr);
    }
    for (int64_t done = 0; done < length;) {
      const int64_t batch = std::min(length - done, kCapacity - held);
      const std::byte* from = job.data + (offset + done * stride) * kBytes;
      std::byte* to = gathered.data() + held * kBytes;
      if (stride == 1) {
        std::memcpy(to, from, batch * kBytes);
      } else {
        for (int64_t i = 0; i < batch; ++i) {
          std::memcpy(to + i * kBytes, from + i * stride * kBytes, kBytes);
        }
      }
      done += batch;
      held += batch;
      if (held == kCapacity) {
        job.kernel(gathered.data(), held, job.dtype, stats, nullptr);
        held = 0;
      }
    }
  });
  if (held != 0) job.kernel(gathered.data(), held, job.dtype, stats, nullptr);
}

void ScanRange(const Job& job, int64_t begin, int64_t end, RawStats& stats, double& squares) {
  const int bytes = FormatOf(job.dtype).bytes;
  if (job.layout.dense())
    return job.kernel(job.data + begin * bytes, end - begin, job.dtype, stats,
                      job.takes_squares ? &squares : nullptr);
  switch (bytes) {
    case 1:
      return ScanStrided<1>(job, begin, end, stats);
    case 2:
      return ScanStrided<2>(job, begin, end, stats);
    case 4:
      return ScanStrided<4>(job, begin, end, stats);
    default:
      return ScanStrided<8>(job, begin, end, stats);
  }
}

struct SharedJob {
  explicit SharedJob(const Job& whole) : job(whole) {}

  static void Work(void* context, int member, int members) {
    auto& shared = *static_cast<SharedJob*>(context);
    const int64_t count = shared.job.layout.count;
    const int64_t parts = std::min<int64_t>(members, (count - 1) / kGrainElements + 1);
    const int64_t part = (count - 1) / parts + 1;
    if (member * part >= count) return;
    RawStats stats;
    double squares = 0;
    ScanRange(shared.job, member * part, std::min((member + 1) * part, count), stats, squares);
    const std::lock_guard lock(shared.mutex);
    shared.total.Merge(stats);
    shared.squares += squares;
  }

  const Job& job;
  std::mutex mutex;
  RawStats total;
  double squares = 0;
};

}  // namespace

RawStats Scan(const void* data, const Layout& layout, DType dtype, const ScanOptions& options) {
  if (layout.dense() && options.threads == 1) {  // Nearly every tensor.
    RawStats stats;
    if (options.sum_of_squares != nullptr) *options.sum_of_squares = 0;
    options.kernel(static_cast<const std::byte*>(data), layout.count, dtype, stats,
                   options.sum_of_squares);
    return stats;
  }
  const Job job{static_cast<const std::byte*>(data), layout, dtype, options.kernel,
                options.sum_of_squares != nullptr};
  double unwanted = 0;
  double& squares = job.takes_squares ? *options.sum_of_squares : unwanted;
  if (options.runner != nullptr && options.threads > 1 && WorthThreads(layout)) {
    SharedJob shared(job);
    options.runner(SharedJob::Work, &shared, options.threads);
    squares = shared.squares;
    return shared.total;
  }
  RawStats stats;
  squares = 0;
  if (layout.count > 0) ScanRange(job, 0, layout.count, stats, squares);
  return stats;
}

RawStats ScanPart(const void* data, const Layout& layout, DType dtype, int64_t begin, int64_t end) {
  RawStats stats;
  double unwanted = 0;
  ScanRange({static_cast<const std::byte*>(data), layout, dtype, BestTarget().kernel, false}, begin,
            end, stats, unwanted);
  return stats;
}

}  // namespace floatscope::cpu
