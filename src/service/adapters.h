#pragma once

#include <ctime>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "service/adapter_options.h"

namespace tokenmill {

class Adapter;
class ModelRegistry;
struct ServiceOptions;

/// Requests share it, so it lives until the last of them ends.
struct ServedAdapter {
  std::string name;
  std::string path;
  std::string base;  ///< A served name. The adapter applies to whichever version is current.
  std::shared_ptr<const Adapter> weights;
  std::time_t created = std::time(nullptr);
};

/// The LoRA adapters that requests can name as their model. Thread-safe, but one thread at a time
/// loads them.
class Adapters {
 public:
  /// Loads nothing yet. Both must outlive it.
  Adapters(const ServiceOptions& options, ModelRegistry& models)
      : options_(options), models_(models) {}

  /// Loads those of the options, after the models.
  void load_all();

  /// If it fails, nothing changes. A name that an adapter has already needs `replaces`.
  void load(const AdapterSource& source, bool replaces);

  /// False if there is none of that name.
  bool unload(const std::string& name);

  /// Null if there is none.
  std::shared_ptr<const ServedAdapter> find(const std::string& name) const;
  std::vector<std::shared_ptr<const ServedAdapter>> all() const;

 private:
  void check_name(const std::string& name, bool replaces) const;
  std::string base_of(const AdapterSource& source) const;
  size_t room();

  const ServiceOptions& options_;
  ModelRegistry& models_;
  std::vector<std::weak_ptr<const Adapter>> alive_;  ///< With those that only requests still hold.
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const ServedAdapter>> named_;
};

}  // namespace tokenmill
