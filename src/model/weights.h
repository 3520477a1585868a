#pragma once

#include <functional>
#include <optional>
#include <string>

#include "model/load.h"
#include "model/network.h"

namespace tokenmill {

struct DecoderWeights {
  Shard shard;
  Network network;
  size_t bytes = 0;
  size_t layer_bytes = 0;           ///< The part of `bytes` that is in the layers.
  std::vector<float> layer_scales;  ///< The value of each block's scale.
  size_t paged_bytes = 0;           ///< The part that stays on disk until it is used.
  std::string identity;  ///< Of their files and types, if ModelOptions::identify asks for it.
};

/// Gives the file for packed weights, if there is one or if one `is_needed` and can be had.
using FindWeightCache = std::function<std::optional<WeightCacheFile>(bool is_needed)>;

/// What a rank has of the model and of the host.
struct RankShare {
  std::optional<Shard> shard;  ///< Default: the whole model.
  int ranks_on_host = 1;       ///< They divide its memory.
};

/// The type that a matrix is held in once `rounding` has been applied to it.
DType loaded_type(const TensorSpec& matrix, DType stored, Quantization rounding);

/// The tensor that a layer declared under this name. Fails if it is missing or has another shape.
using FindTensor = std::function<Tensor(const std::string& name, int64_t rows, int64_t columns)>;

/// Loads all that was declared into a back end that holds nothing yet, and returns its bytes.
size_t load_inventory(const Inventory& inventory, const FindTensor& find, Quantization rounding,
                      Backend& backend);

/// Finds and checks every tensor, and then loads them into a back end that holds nothing yet.
/// Experts that memory has no room for stay in the weight cache.
DecoderWeights load_decoder_weights(const Checkpoint& checkpoint, Quantization rounding,
                                    const FindWeightCache& find_cache, Backend& backend,
                                    const RankShare& share = {});

}  // namespace tokenmill
