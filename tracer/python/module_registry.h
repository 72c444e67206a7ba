// Gives each Module object its path, and each parameter and buffer its name.
#pragma once

#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "tracer/probe/dataflow.h"
#include "tracer/probe/tuple_map.h"
#include "tracer/python/module_tree.h"

namespace floatscope::python {

// It holds modules weakly: a model that the program drops is freed as it would be untraced.
class ModuleRegistry {
 public:
  using Views = std::vector<std::optional<probe::View>>;
  struct Entry {
    uint32_t id;
    Object* root;
    uint32_t edition;  // When it was last named.
    // A tree with no parameters or buffers of its own, such as a loss or an `nn.ReLU()` made on
    // the spot. Inside another module it is part of that one; its calls are never steps.
    bool weightless;
  };

  ModuleRegistry(std::mutex& mutex, probe::Emitter& emitter, probe::Dataflow& dataflow,
                 const FloatscopeAdapter& adapter);

  // These need the mutex.
  const Entry* Find(Object* module) const;
  uint32_t edition() const { return edition_; }
  void NewEdition() { ++edition_, ++changes_; }
  // Grows whenever an answer of Find may have changed.
  uint64_t changes() const { return changes_; }

  // Names the whole tree that holds `module`, which was met inside `enclosing` (or null). Needs
  // the GIL, and not the mutex.
  void Learn(Object* module, Object* enclosing);
  // Forgets all modules, and drops the weak references. It needs the same.
  void Clear();

 private:
  struct RootName {
    std::string type;
    uint32_t ordinal;
  };

  Ref KnownRootOf(Object* module);
  bool Register(Object* root, Object* wanted);
  uint32_t OrdinalOf(Object* root, const std::string& type);
  void NameTensors(const TreeMember& member, uint32_t module, const Views& views);
  void Watch(Object* module);
  static Object* OnDeath(Object* self, Object* weak_reference);

  std::mutex& mutex_;
  probe::Emitter& emitter_;
  probe::Dataflow& dataflow_;
  const FloatscopeAdapter& adapter_;
  uint32_t edition_ = 0;
  uint64_t changes_ = 0;
  std::unordered_map<Object*, Entry> entries_;
  std::unordered_map<Object*, RootName> root_names_;  // By the root inside its wrappers.
  std::unordered_map<Object*, Object*> watched_;      // By weak reference.
  std::unordered_set<Object*> watched_modules_;
  std::unordered_map<std::string, int> vain_searches_;  // By type.
  probe::TupleMap<4, uint32_t> module_ids_;
  probe::TupleMap<2, uint32_t> state_ids_;
};

}  // namespace floatscope::python
