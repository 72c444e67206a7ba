#include "tracer/python/module_registry.h"

#include <algorithm>
#include <stdexcept>

#include "tracer/python/tensors.h"

namespace floatscope::python {
namespace {

// A search for a module's owner takes tens of milliseconds. A type whose instances keep turning
// out to have none is made on the spot in every step.
constexpr int kMaxVainSearches = 4;

ModuleRegistry* the_registry = nullptr;  // For the weak references' callback.

// Of each of the member's tensors that has floating-point values.
ModuleRegistry::Views ViewsOf(const TreeMember& member, const FloatscopeAdapter& adapter) {
  ModuleRegistry::Views views;
  WithoutOverrides(adapter, [&] {
    for (const NamedTensor& named : member.tensors) {
      FloatscopeTensor tensor{};
      views.push_back(Describe(named.tensor, adapter, tensor) ? probe::View::Of(tensor)
                                                              : std::nullopt);
    }
  });
  return views;
}

}  // namespace

ModuleRegistry::ModuleRegistry(std::mutex& mutex, probe::Emitter& emitter,
                               probe::Dataflow& dataflow, const FloatscopeAdapter& adapter)
    : mutex_(mutex), emitter_(emitter), dataflow_(dataflow), adapter_(adapter) {
  the_registry = this;
}

const ModuleRegistry::Entry* ModuleRegistry::Find(Object* module) const {
  const auto entry = entries_.find(module);
  return entry != entries_.end() ? &entry->second : nullptr;
}

void ModuleRegistry::Learn(Object* module, Object* enclosing) {
  for (Object* relative : {module, enclosing}) {
    const Ref root = KnownRootOf(relative);
    if (root != nullptr && Register(root, module)) return;
  }
  const std::string type = Text(Attribute(Ref(api.PyObject_Type(module)), "__name__"));
  std::unique_lock lock(mutex_);
  entries_.erase(module);  // It may have been taken out of its tree.
  const bool search = vain_searches_[type] < kMaxVainSearches;
  lock.unlock();
  const Ref root = search ? FindRoot(module) : Ref::Borrow(module);
  if (root != module && Register(root, module)) return;
  Register(module, module);
  lock.lock();
  if (search) ++vain_searches_[type];
}

void ModuleRegistry::Clear() {
  std::unique_lock lock(mutex_);
  const auto watched = std::exchange(watched_, {});
  watched_modules_.clear();
  entries_.clear();
  root_names_.clear();
  vain_searches_.clear();
  ++changes_;
  lock.unlock();
  for (const auto& [weak_reference, module] : watched) api.Py_DecRef(weak_reference);
}

Ref ModuleRegistry::KnownRootOf(Object* module) {
  const std::lock_guard lock(mutex_);
  const Entry* entry = Find(module);
  return entry != nullptr ? Ref::Borrow(entry->root) : Ref();
}

// Does nothing, and returns false, unless the tree holds `wanted`.
bool ModuleRegistry::Register(Object* root, Object* wanted) {
  const std::vector<TreeMember> tree = ReadTree(root);
  std::unordered_set<Object*> modules;
  std::vector<Views> views;
  for (const TreeMember& member : tree) modules.insert(member.module);
  if (!modules.contains(wanted)) return false;
  for (const TreeMember& member : tree) {
    Watch(member.module);
    views.push_back(ViewsOf(member, adapter_));
  }

  const std::lock_guard lock(mutex_);
  // A module that two trees share keeps its first name, unless the new tree holds the old.
  const auto is_ours = [&](const TreeMember& member) {
    const Entry* known = Find(member.module);
    return known == nullptr || modules.contains(known->root);
  };
  const bool weightless = std::none_of(tree.begin(), tree.end(), [&](const TreeMember& member) {
    return is_ours(member) && !member.tensors.empty();
  });
  const auto inner = std::find_if(tree.begin(), tree.end(), [](auto& m) { return !m.wrapper; });
  const wire::StringId root_type = emitter_.Intern(inner->type);
  const uint32_t ordinal = OrdinalOf(inner->module, inner->type);
  for (size_t i = 0; i < tree.size(); ++i) {
    const TreeMember& member = tree[i];
    if (!is_ours(member)) continue;
    const wire::Module record{.path = emitter_.Intern(member.path),
                              .type = emitter_.Intern(member.type),
                              .root_type = root_type,
                              .root_ordinal = ordinal,
                              .leaf = member.leaf};
    uint32_t& id = module_ids_[{root_type, ordinal, record.path, record.type}];
    if (id == 0) id = emitter_.DefineNew(record);
    entries_[member.module] = {id, root, edition_, weightless};
    NameTensors(member, id, views[i]);
  }
  entries_.at(wanted).edition = edition_;
  ++changes_;
  return true;
}

// The lowest that no living root of the type has, so that a model made anew keeps its ids.
uint32_t ModuleRegistry::OrdinalOf(Object* root, const std::string& type) {
  if (const auto known = root_names_.find(root); known != root_names_.end()) {
    return known->second.ordinal;
  }
  std::unordered_set<uint32_t> taken;
  for (const auto& [other, name] : root_names_) {
    if (name.type == type) taken.insert(name.ordinal);
  }
  uint32_t ordinal = 0;
  while (taken.contains(ordinal)) ++ordinal;
  root_names_[root] = {type, ordinal};
  return ordinal;
}

void ModuleRegistry::NameTensors(const TreeMember& member, uint32_t module, const Views& views) {
  for (size_t i = 0; i < views.size(); ++i) {
    const std::optional<probe::View>& view = views[i];
    if (!view) continue;
    const wire::State record{.module = module,
                             .name = emitter_.Intern(member.tensors[i].name),
                             .buffer = member.tensors[i].buffer};
    uint32_t& id = state_ids_[{module, record.name}];
    if (id == 0) id = emitter_.DefineNew(record);
    dataflow_.Name(*view, id);
  }
}

void ModuleRegistry::Watch(Object* module) {
  constexpr int kOneArgument = 8;  // METH_O
  static MethodDef definition{"floatscope_forget", OnDeath, kOneArgument, nullptr};
  if (const std::lock_guard lock(mutex_); !watched_modules_.insert(module).second) return;
  const Ref callback(api.PyCFunction_NewEx(&definition, nullptr, nullptr));
  Ref weak(callback != nullptr ? api.PyWeakref_NewRef(module, callback) : nullptr);
  if (weak == nullptr) throw std::runtime_error("cannot take a weak reference to a module");
  const std::lock_guard lock(mutex_);
  watched_[weak.release()] = module;
}

Object* ModuleRegistry::OnDeath(Object* /*self*/, Object* weak_reference) {
  ModuleRegistry& registry = *the_registry;
  const Ref weak(weak_reference);  // Ours since Watch. The caller's own reference outlasts it.
  const std::lock_guard lock(registry.mutex_);
  if (const auto watch = registry.watched_.extract(weak_reference)) {
    Object* module = watch.mapped();
    registry.watched_modules_.erase(module);
    registry.root_names_.erase(module);
    const auto entry = registry.entries_.extract(module);
    if (entry && entry.mapped().root == module) {
      std::erase_if(registry.entries_, [=](const auto& e) { return e.second.root == module; });
    }
    ++registry.changes_;
  }
  return Ref::Borrow(api.none).release();
}

}  // namespace floatscope::python
