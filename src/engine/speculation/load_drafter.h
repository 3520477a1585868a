#pragma once

#include <filesystem>
#include <memory>

#include "engine/options.h"
#include "text/tokenizer.h"

namespace tokenmill {

/// A loaded model that is to get a drafter, and has not reserved its memory yet.
struct DraftTarget {
  Model& model;
  const std::filesystem::path& path;
  const Tokenizer* tokenizer;  ///< Null only with random weights.
  bool chats;                  ///< It has a chat template.
  const EngineOptions& engine;
  int uncut_rows;  ///< As for size_engine().
};

/// Whether the model's MTP layer would be used, if it had one.
bool wants_mtp(const RuntimeOptions& options);

/// The draft model or head that the options name, or else one that the machine has; null if there
/// is none. One that was named and cannot draft is an error. One that was only found is passed
/// over, also if it would shorten the context.
std::unique_ptr<Model> load_drafter(const RuntimeOptions& options, const DraftTarget& target,
                                    ThreadPool& pool);

}  // namespace tokenmill
