#pragma once

#include <optional>
#include <set>
#include <string>

#include "tools/batch/entry.h"

namespace tokenmill::batch {

/// Keeps a job without --served-model-name from answering lines that are meant for another model.
/// Lines may name MODEL, or all name the same one of OpenAI's, which no job could load.
class ModelNames {
 public:
  explicit ModelNames(std::string model) : model_(std::move(model)) {}

  /// An earlier run answered the entry, so its name holds for the rest of the job.
  void accept(const Entry& entry) { accepted_.insert(entry.model); }

  /// Throws UsageError if the entry is for another model.
  void check(const Entry& entry);

 private:
  struct Mention {
    std::string name;
    uint64_t line;
  };

  std::string model_;
  std::set<std::string> accepted_;
  std::optional<Mention> first_;
};

}  // namespace tokenmill::batch
