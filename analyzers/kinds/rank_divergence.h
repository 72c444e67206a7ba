// The one kind that compares ranks. It keeps a little of each, since they are read one at a time.
#pragma once

#include <map>

#include "analyzers/findings.h"
#include "analyzers/updates.h"

namespace floatscope {

class Replicas {
 public:
  void Add(const Facts& facts, std::span<const KeptUpdate> updates);

  // Adds to the findings of all ranks.
  void AddRankDivergence(Findings& findings) const;

 private:
  struct Parameter {
    uint64_t weight;    // Hashes of their statistics.
    uint64_t gradient;  // 0 for one that is all zeros.
  };
  using Snapshot = std::map<std::string, Parameter>;
  struct Print {
    uint32_t step;
    uint32_t parameters;
    uint32_t fingerprint;
  };
  // One optimizer's parameters on one rank.
  struct Replica {
    report::Finding place;
    std::vector<Print> prints;             // Before each update.
    std::map<size_t, Snapshot> snapshots;  // At a few of them.
    bool broadcast = false;
    bool sharded = false;
  };

  static std::vector<std::string> SharedNames(const Replica& a, const Replica& b);
  static std::optional<report::Finding> Compare(const Replica& first, const Replica& other,
                                                std::span<const std::string> names, uint32_t end);

  std::map<uint32_t, std::vector<Replica>> by_optimizer_;
};

}  // namespace floatscope
