#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/clock.h"
#include "service/model_card.h"

namespace tokenmill {

/// The models on this machine. Each one's files are read again only when they change. Thread-safe.
class ModelCatalog {
 public:
  struct Entry {
    std::string name;
    std::string first_name;  ///< Of those that lead to the same file, as Ollama's tags may.
    std::filesystem::path path;
    std::filesystem::file_time_type changed;
    std::shared_ptr<const ModelCard> card;  ///< Null if it cannot run.
    std::string refusal;                    ///< Why not.
    Instant refusal_ends;  ///< Its cause may pass, as a shortage of memory or descriptors does.
  };

  using Listing = std::vector<Entry>;  ///< In order of name.

  /// `options` must outlive this.
  explicit ModelCatalog(const RuntimeOptions& options) : options_(options) {}

  /// Looks at the disk.
  std::shared_ptr<const Listing> scan();
  /// What the last scan found.
  std::shared_ptr<const Listing> last();

 private:
  const RuntimeOptions& options_;
  std::mutex scanning_;
  std::mutex mutex_;
  std::shared_ptr<const Listing> last_ = std::make_shared<Listing>();
};

}  // namespace tokenmill
