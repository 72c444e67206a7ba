// What the session does in steps that are not scanned: as little as shows whether they are sound.
//
// In forward it glances at each operator's name, for the loss and the sites that the recorder wants
// watched. In backward, and once an optimizer's gradients are scanned, torch does not call us at
// all.

#include "tracer/probe/per_thread.h"
#include "tracer/probe/session.h"

namespace floatscope::probe {
namespace {

uint64_t BitOfName(wire::StringId name) { return uint64_t{1} << name % 64; }

}  // namespace

FloatscopeInterest Session::Glance(wire::StringId name) {
  const uint64_t watched = watched_names_.load(std::memory_order_relaxed);
  if ((watched & BitOfName(name)) != 0 || PerThread<Thread>().optimizer_depth > 0 ||
      gpus_.LatestQueue().graph != 0) {
    return kFsInFull;
  }
  return watched != 0 ? kFsInWhatItCalls : kFsInNothing;
}

void Session::HearRequests() {
  if (!emitter_.connected() || !clock_.is_sampling()) return;
  const wire::Requests& requests = emitter_.memory().requests;
  const uint32_t alarms = requests.alarms.load(std::memory_order_relaxed);
  if (std::exchange(alarms_, alarms) != alarms) clock_.ScanForAWhile();
  const size_t count = std::min<size_t>(requests.site_count.load(std::memory_order_acquire),
                                        wire::Requests::kMaxSites);
  while (watched_sites_.size() < count) {
    const auto [site, name] = requests.sites[watched_sites_.size()];
    watched_sites_.push_back(site);
    watched_names_ |= BitOfName(name);
  }
}

// Only where nothing but an optimizer's scope can end a step, and that cannot pass unseen.
bool Session::MaySkim() const {
  return !clock_.scanning() && optimizer_thread_ != nullptr && !has_odd_optimizers_ &&
         !has_graph_ && !ended_;
}

void Session::ChoosePace() { adapter_.skim(MaySkim() && !clock_.may_be_over()); }

void Session::BeginOptimizer() {
  auto& thread = PerThread<Thread>();
  ++thread.optimizer_depth;
  ++thread.optimizer_calls;
  thread.update_after = INT64_MIN;
  const std::lock_guard lock(mutex_);
  // One that steps inside another, inside backward, or on a second thread.
  has_odd_optimizers_ |= thread.optimizer_depth > 1 || !thread.nodes.empty() ||
                         (optimizer_thread_ != nullptr && optimizer_thread_ != &thread);
  optimizer_thread_ = &thread;
}

void Session::EndOptimizer() {
  auto& thread = PerThread<Thread>();
  --thread.optimizer_depth;
  if (std::exchange(thread.has_paused, false)) adapter_.pause(false);
  const Queue queue = gpus_.LatestQueue();
  const std::lock_guard lock(mutex_);
  MarkUpdateEnd(GraphOf(queue));
}

}  // namespace floatscope::probe
