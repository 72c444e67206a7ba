#include "tracer/probe/dataflow.h"

#include <algorithm>

namespace floatscope::probe {
namespace {

// Bounds the work for a storage that is written piece by piece, such as a replay buffer.
constexpr size_t kMaxValuesPerStorage = 256;
// A dead value's slot rests this long, since an operator that read it may not have ended yet.
constexpr size_t kRestingSlots = 8192;
// NumPy and extensions write tensors unseen, so statistics are trusted for a short while only:
// long enough for the next forward pass to read what the optimizer wrote.
constexpr uint32_t kStepsThatAWriteLasts = 2;

}  // namespace

wire::Use Dataflow::Read(const View& view) {
  Storage& storage = Find(view);
  if (!storage.awaited.empty()) Deliver(storage, view);
  wire::Use use = view.value.use;
  use.state = NameOf(storage, view.region);
  const auto find = [&](const std::vector<Held>& list, uint32_t lifetime) {
    const auto held = std::find_if(list.rbegin(), list.rend(), [&](const Held& candidate) {
      return candidate.intact && candidate.region == view.region &&
             step_ - candidate.step < lifetime;
    });
    if (held != list.rend()) use.handle = held->handle;
    return held != list.rend();
  };
  if (!find(storage.writes, kStepsThatAWriteLasts) && !find(storage.reads, 1)) {
    use.handle = Observe(storage, view);
  }
  return use;
}

void Dataflow::Write(const View& view, wire::Value& value) {
  Storage& storage = Find(view);
  const Region& region = view.region;
  Drop(storage.reads, [&](const Held& read) { return region.Overlaps(read.region); });
  Drop(storage.writes, [&](const Held& write) { return region.Covers(write.region); });
  for (Held& write : storage.writes) write.intact &= !region.Overlaps(write.region);
  std::erase_if(storage.awaited, [&](const Awaited& a) { return region.Covers(a.view.region); });
  value.use.handle = Hold(storage.writes, region);
  value.use.state = NameOf(storage, region);
}

void Dataflow::AddWrites(const View& view, std::vector<wire::Use>& uses) {
  for (const Held& write : Find(view).writes) {
    if (write.region.Overlaps(view.region)) uses.push_back({.handle = write.handle});
  }
}

void Dataflow::Await(const View& view, const OpenOperator& collective) {
  std::vector<Awaited>& awaited = Find(view).awaited;
  std::erase_if(awaited, [&](const Awaited& a) { return view.region.Covers(a.view.region); });
  if (awaited.size() == kMaxValuesPerStorage) awaited.erase(awaited.begin());
  awaited.push_back({view, collective});
}

void Dataflow::Name(const View& view, uint32_t state) {
  auto& names = Find(view).names;
  std::erase_if(names, [&](const auto& name) { return name.first == view.region; });
  names.emplace_back(view.region, state);
}

void Dataflow::LoseTrack() {
  ForgetValues();
  lost_track_ = true;
}

void Dataflow::ForgetValues() { ++generation_; }

std::vector<void*> Dataflow::TakeExpired() {
  std::vector<void*> expired;
  if (storages_.size() < sweep_at_) return expired;
  for (auto entry = storages_.begin(); entry != storages_.end();) {
    if (adapter_.expired(entry->first)) {
      Clear(entry->second);
      expired.push_back(entry->first);
      entry = storages_.erase(entry);
    } else {
      ++entry;
    }
  }
  sweep_at_ = storages_.size() + storages_.size() / 2 + 64;
  return expired;
}

Dataflow::Storage& Dataflow::Find(const View& view) {
  const auto [entry, added] = storages_.try_emplace(view.storage);
  if (added) adapter_.retain(view.storage);
  Storage& storage = entry->second;
  if (storage.generation != generation_) {
    Clear(storage);
  } else if (storage.data != view.storage_data) {
    // It was resized or moved to shared memory. What it held may have come along, or not.
    Drop(storage.reads, [](const Held&) { return true; });
    for (Held& write : storage.writes) write.intact = false;
    storage.awaited.clear();
  }
  storage.generation = generation_;
  storage.data = view.storage_data;
  return storage;
}

uint32_t Dataflow::NameOf(const Storage& storage, const Region& region) {
  for (const auto& [named, state] : storage.names) {
    if (named.begin <= region.begin && region.end <= named.end) return state;
  }
  return 0;
}

wire::Handle Dataflow::Observe(Storage& storage, const View& view) {
  sources_.clear();
  for (const Held& write : storage.writes) {
    if (write.region.Overlaps(view.region)) sources_.push_back(write.handle);
  }
  wire::Value value = scanner_.Scan(view);
  value.provenance = !sources_.empty() ? wire::Provenance::kDerived
                     : lost_track_     ? wire::Provenance::kUnseen
                                       : wire::Provenance::kExternal;
  Drop(storage.reads, [this](const Held& read) { return read.step != step_; });
  value.use.handle = Hold(storage.reads, view.region);
  value.use.state = NameOf(storage, view.region);
  emitter_.Send(wire::Observation{value, static_cast<uint32_t>(sources_.size())}, sources_);
  return value.use.handle;
}

void Dataflow::Deliver(Storage& storage, const View& reader) {
  const auto ready = std::stable_partition(
      storage.awaited.begin(), storage.awaited.end(),
      [&](const Awaited& awaited) { return !awaited.view.region.Overlaps(reader.region); });
  std::vector<Awaited> results(ready, storage.awaited.end());
  storage.awaited.erase(ready, storage.awaited.end());
  for (auto& [view, collective] : results) {
    if (view.region.end > reader.storage_bytes) continue;
    std::array value = {scanner_.Scan(view)};
    Write(view, value[0]);
    collective.record.outputs = 1;
    emitter_.Send(collective.record, collective.inputs, value, collective.scalars);
  }
}

wire::Handle Dataflow::Hold(std::vector<Held>& list, const Region& region) {
  if (list.size() == kMaxValuesPerStorage) {
    free_slots_.push_back(list.front().handle.slot);
    list.erase(list.begin());
  }
  wire::Handle handle{.id = ++last_id_};
  if (free_slots_.size() > kRestingSlots) {
    handle.slot = free_slots_.front();
    free_slots_.pop_front();
  } else {
    handle.slot = slots_++ % wire::kMaxSlots;
  }
  list.push_back({region, handle, step_});
  return handle;
}

template <typename Predicate>
void Dataflow::Drop(std::vector<Held>& list, Predicate predicate) {
  std::erase_if(list, [&](const Held& held) {
    const bool drop = predicate(held);
    if (drop) free_slots_.push_back(held.handle.slot);
    return drop;
  });
}

void Dataflow::Clear(Storage& storage) {
  for (auto* list : {&storage.writes, &storage.reads})
    Drop(*list, [](const Held&) { return true; });
  storage.awaited.clear();
}

}  // namespace floatscope::probe
