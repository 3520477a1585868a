#include "model/weights.h"

#include "backend/accelerator.h"
#include "backend/rotated_rows.h"
#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"
#include "formats/tensor_views.h"
#include "model/cache_plan.h"
#include "model/smoothing.h"

namespace tokenmill {
namespace {

/// An inventory's tensors, found and checked.
struct WeightSources {
  WeightSources(const Inventory& inventory, const FindTensor& find, Quantization rounding)
      : smoothing{inventory, matrices, vectors, rounding == Quantization::int8} {
    for (const TensorSpec& spec : inventory.matrices) {
      Tensor tensor =
          cut(find(spec.name, spec.rows.size, spec.columns.size), spec.rows, spec.columns);
      const DType type = loaded_type(spec, tensor.type, rounding);
      matrices.push_back({std::move(tensor), type});
      if (!is_rotated(type)) continue;
      matrices.back().smoothing = [this, id = static_cast<MatrixId>(matrices.size() - 1)](
                                      ThreadPool& pool) { return smoothing.factors(id, pool); };
    }
    for (const TensorSpec& spec : inventory.vectors) {
      const std::vector<float> all = tensor_values(find(spec.name, 1, spec.columns.size));
      std::vector<float>& values = vectors.emplace_back();
      for (const int64_t index : spec.columns.indices()) values.push_back(all[index]);
    }
  }
  WeightSources(const WeightSources&) = delete;
  WeightSources& operator=(const WeightSources&) = delete;

  std::vector<MatrixSource> matrices;
  std::vector<std::vector<float>> vectors;
  Smoothing smoothing;
};

void require_room(size_t bytes, size_t available, std::string_view which = "") {
  if (bytes <= available) return;
  fail(
      "the weights{} need {} MiB of memory and {} MiB is available; free some, or use "
      "--quantization int8 or int4, or a smaller model",
      which, bytes >> 20, available >> 20);
}

/// Decides where the weights live, and fails if those that every step reads do not fit in memory.
std::optional<WeightCacheFile> place_weights(const DecoderWeights& weights, size_t expert_bytes,
                                             const FindWeightCache& find_cache, size_t available) {
  // An eighth is left for the KV cache and the steps.
  const bool wants_paging = expert_bytes > 0 && weights.bytes > available / 8 * 7;
  std::optional<WeightCacheFile> cache = find_cache ? find_cache(wants_paging) : std::nullopt;
  // Only to be written, which takes a few matrices at a time.
  if (cache && cache->create) return cache;
  size_t bytes = weights.bytes;
  if (cache && wants_paging) {
    cache->create = bytes > available;
    for (const TensorSpec& spec : weights.network.inventory.matrices) {
      cache->paged.push_back(spec.is_expert);
    }
    bytes -= expert_bytes;
  }
  require_room(bytes, available, bytes < weights.bytes ? " outside the experts" : "");
  return cache;
}

bool is_rounded_by(Quantization rounding, const TensorSpec& matrix) {
  if (rounding == Quantization::none || !matrix.is_quantizable()) return false;
  // Three bits of mantissa are too few for the logits, and a table is never multiplied.
  return rounding != Quantization::fp8 ||
         !(matrix.is_table() || matrix.kind == TensorSpec::Kind::head);
}

}  // namespace

DType loaded_type(const TensorSpec& matrix, DType stored, Quantization rounding) {
  if (!is_rounded_by(rounding, matrix) || is_quantized(stored)) {
    return stored;
  }
  // Four bits would cost the other kinds far more quality than they save bytes.
  const bool narrow = (rounding == Quantization::int4 || rounding == Quantization::q4_0) &&
                      matrix.kind == TensorSpec::Kind::projection;
  if ((rounding == Quantization::int8 || rounding == Quantization::int4) &&
      matrix.columns.kept_size() % kRotatedInputs == 0) {
    return narrow ? DType::rotated_int4 : DType::rotated_int8;
  }
  DType wanted = narrow ? DType::q4_0 : DType::q8_0;
  if (rounding == Quantization::fp8) wanted = DType::fp8;
  return matrix.columns.size % info(wanted).block_values == 0 ? wanted : stored;
}

size_t load_inventory(const Inventory& inventory, const FindTensor& find, Quantization rounding,
                      Backend& backend) {
  const WeightSources found(inventory, find, rounding);
  size_t bytes = 0;
  for (const MatrixSource& source : found.matrices) bytes += backend.matrix_bytes(source);
  require_room(bytes, available_memory_bytes());
  for (const std::vector<float>& values : found.vectors) backend.load_vector(values);
  backend.load_matrices(found.matrices, std::nullopt);
  return bytes;
}

DecoderWeights load_decoder_weights(const Checkpoint& checkpoint, Quantization rounding,
                                    const FindWeightCache& find_cache, Backend& backend,
                                    const RankShare& share) {
  const ModelConfig& config = checkpoint.config();
  const Shard whole = whole_shard(config);
  backend.require_ops(plan_cache(config, whole).shape, config.experts);
  const Shard shard = share.shard.value_or(whole);
  DecoderWeights weights{shard, Network(config, shard)};
  const Inventory& inventory = weights.network.inventory;

  const WeightSources found(inventory, std::bind_front(&Checkpoint::tensor, &checkpoint), rounding);
  const std::vector<MatrixSource>& sources = found.matrices;
  int left_as_stored = 0;
  size_t expert_bytes = 0;
  for (size_t i = 0; i < sources.size(); ++i) {
    const TensorSpec& spec = inventory.matrices[i];
    const DType type = sources[i].type;
    // Rounding only what AWQ and its like leave out is a use of its own.
    if (is_rounded_by(rounding, spec) && type == sources[i].tensor.type &&
        !has_separate_scales(type))
      ++left_as_stored;
    const size_t bytes = backend.matrix_bytes(sources[i]);
    weights.bytes += bytes;
    if (spec.layer >= 0) weights.layer_bytes += bytes;
    if (spec.is_expert) expert_bytes += bytes;
  }
  for (const std::vector<float>& values : found.vectors) backend.load_vector(values);
  const Accelerator* device = backend.accelerator();
  const std::optional<WeightCacheFile> cache =
      place_weights(weights, expert_bytes, find_cache,
                    device != nullptr ? device->available_bytes()
                                      : available_memory_bytes() / share.ranks_on_host);
  if (left_as_stored > 0) {
    log_warning(
        "--quantization leaves {} of {} matrices as they are: they are quantized "
        "already, or their width is no multiple of 32",
        left_as_stored, sources.size());
  }
  backend.load_matrices(sources, cache);
  if (backend.pages_experts()) weights.paged_bytes = expert_bytes;
  for (const auto& [held, selection_bias, scales] : inventory.expert_sets) {
    backend.group_experts({config.experts, shard.experts.first, held, selection_bias, scales});
  }
  for (const Block& block : weights.network.blocks) {
    if (block.scale)
      weights.layer_scales.push_back(found.vectors[static_cast<int>(*block.scale)][0]);
  }
  return weights;
}

}  // namespace tokenmill
