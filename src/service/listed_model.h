#pragma once

#include <memory>
#include <optional>
#include <string>

#include "service/adapters.h"
#include "service/model_registry.h"

namespace tokenmill {

/// A name that requests may give as their model.
struct ListedModel {
  /// May read the model's files.
  const ModelCard& card() const { return stored ? *stored : version->card(); }

  std::string name;
  std::shared_ptr<ModelVersion> version;    ///< Null unless it is loaded.
  std::shared_ptr<const ModelCard> stored;  ///< Null unless it loads on demand.

  // Of one that was loaded on demand.
  std::optional<size_t> granted_bytes;
  std::optional<double> seconds_left;  ///< If no request comes. Empty if it stays.

  std::shared_ptr<const ServedAdapter> adapter;  ///< If it is one; the version is then its base.
};

}  // namespace tokenmill
