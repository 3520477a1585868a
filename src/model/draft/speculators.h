#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "formats/json_fields.h"
#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/weight_files.h"
#include "model/draft/draft_head.h"

// Draft heads in the format of the `speculators` library, which vLLM reads.
namespace tokenmill {

/// "eagle3", "dflash" or another kind. Empty if the folder holds no head in this format.
std::string speculator_type(const std::filesystem::path& path);

/// A head's config.json, checked against its target.
struct SpeculatorConfig {
  /// Fails with the reason if the head cannot draft for the target. Reads no weights.
  SpeculatorConfig(const std::filesystem::path& folder, const ModelConfig& target);

  JsonFields fields;
  bool is_dflash;
  ModelConfig layers;
  std::vector<int> tapped;
  int draft_vocab_size;
};

/// A head's tensors, and which of its tables it can share with its target.
class SpeculatorWeights {
 public:
  /// `target` is read only here.
  SpeculatorWeights(const std::filesystem::path& folder, const SpeculatorConfig& config,
                    const Checkpoint& target);

  Tensor tensor(const std::string& name, int64_t rows, int64_t columns) const;

  DraftHead::OwnTables tables;
  std::string identity;  ///< Tells heads for one target apart.

 private:
  WeightFiles files_;
  ModelConfig layers_;
};

std::unique_ptr<DraftHead> load_eagle3_head(const SpeculatorConfig& config,
                                            const SpeculatorWeights& weights, Decoder& target,
                                            const ModelOptions& options, ThreadPool& pool);

std::unique_ptr<DraftHead> load_dflash_head(const SpeculatorConfig& config,
                                            const SpeculatorWeights& weights, Decoder& target,
                                            const ModelOptions& options, ThreadPool& pool);

/// Either of those. `checkpoint` is the target's.
std::unique_ptr<DraftHead> load_speculator(const SpeculatorConfig& config,
                                           const std::filesystem::path& folder, Decoder& target,
                                           const Checkpoint& checkpoint,
                                           const ModelOptions& options, ThreadPool& pool);

}  // namespace tokenmill
