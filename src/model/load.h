#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "backend/options.h"
#include "base/thread_pool.h"
#include "model/model.h"
#include "model/shard.h"

namespace tokenmill {

class Cluster;
class Communicator;
class Decoder;

/// Either a rounding to apply while loading, or what the checkpoint is expected to be already.
/// int8 and int4 give the rotated types; the last two are what they mean on a GPU.
enum class Quantization : uint8_t {
  none,
  int8,
  int4,
  fp8,
  awq,
  gptq,
  compressed_tensors,
  q8_0,
  q4_0
};

/// What `asked` means for this model's floating-point weights: none, int8 or int4, or on a GPU fp8,
/// q8_0 or q4_0.
/// Fails if it names a kind of checkpoint that the model is not.
Quantization rounding_for(Quantization asked, const ModelConfig& config,
                          Device device = Device::cpu);

/// What `asked` means for this model: f16 or int8.
KvType kv_type_for(KvType asked, const ModelConfig& config, Quantization quantization,
                   Device device = Device::cpu);

struct ModelOptions {
  BackendOptions backend;
  Quantization quantization = Quantization::none;  ///< Applies to floating-point weights.
  bool random_weights = false;                     ///< Only the configuration is read.
  bool create_weight_cache = false;  ///< Write the file that weight_cache_path() names.
  bool identify = false;             ///< Work out Model::identity(), which may read all the files.
  ParallelSizes parallel;
  /// The other ranks, which outlive the model. Without one they are threads of this process.
  Cluster* cluster = nullptr;
};

/// Where a rank's packed weights are looked for. Empty if the user has no cache folder.
std::optional<std::filesystem::path> weight_cache_path(const std::filesystem::path& model,
                                                       const ModelOptions& options, int rank = 0);

/// Loads a model folder or GGUF file. `pool` must outlive the model. Weights that cannot fit in
/// the available memory are refused before they are read, unless it is enough to leave the
/// experts on disk.
std::unique_ptr<Model> load_model(const std::filesystem::path& path, const ModelOptions& options,
                                  ThreadPool& pool);

/// Loads this rank's shard alone, or without a channel the whole model.
std::unique_ptr<Decoder> load_decoder(const Checkpoint& checkpoint,
                                      const std::filesystem::path& path,
                                      const ModelOptions& options, ThreadPool& pool,
                                      Communicator* channel);

/// The model's checkpoint, or one of random weights if the options ask for that.
std::unique_ptr<Checkpoint> open_weights(const std::filesystem::path& path,
                                         const ModelOptions& options);

/// Fails as loading would, if the model cannot be cut so. Reads no weights, and needs none.
ShardPlan plan_shards(const std::filesystem::path& path, Quantization quantization,
                      ParallelSizes sizes);

}  // namespace tokenmill
