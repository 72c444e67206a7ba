// Turns the adapter's description of a tensor into a checked view, and a view into statistics.
#pragma once

#include <optional>

#include "kernels/layout.h"
#include "tracer/probe/interface.h"
#include "tracer/wire/records.h"

namespace floatscope::probe {

// Some elements of a storage. Views of the same elements have equal regions.
struct Region {
  int64_t begin = 0;  // In bytes.
  int64_t end = 0;
  uint64_t gaps = 0;  // A hash of the strides; 0 when every byte between the two belongs.
  DType dtype = DType::kNone;

  bool operator==(const Region&) const = default;
  bool Overlaps(const Region& other) const { return begin < other.end && other.begin < end; }
  bool Covers(const Region& other) const {
    return *this == other || (gaps == 0 && begin <= other.begin && other.end <= end);
  }
};

// A view that lies within its storage.
struct View {
  // Fails for an empty tensor, and for one whose memory is not all there: a ZeroTensor has no data,
  // and FSDP frees the storage under live views.
  static std::optional<View> Of(const FloatscopeTensor& tensor);

  void* storage;
  const std::byte* storage_data;
  int64_t storage_bytes;
  Region region;
  Layout layout;
  wire::Value value;  // All but its handle and statistics.
};

class Scanner {
 public:
  // `libtorch` is a dlopen handle. Large tensors are scanned on torch's own OpenMP threads: a pool
  // of ours would compete with them while they spin between operators.
  Scanner(void* libtorch, const FloatscopeAdapter& adapter);

  wire::Value Scan(const View& view) const;

  // GNU OpenMP hangs in a child that was forked while its threads existed. The program may fork
  // safely only because it has not started them, so stop them if a scan did.
  static void BeforeFork();

 private:
  const FloatscopeAdapter& adapter_;
};

}  // namespace floatscope::probe
