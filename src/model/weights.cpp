#include "model/weights.h"

#include "backend/accelerator.h"
#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"
#include "formats/quantize.h"
#include "formats/tensor_views.h"
#include "model/axis.h"

namespace tokenmill {
namespace {

/// Loads vectors at once and lists matrices, so that their total is known before any is read.
class WeightList {
 public:
  WeightList(const Checkpoint& checkpoint, Quantization rounding, const RankShare& share,
             Backend& backend)
      : config(checkpoint.config()),
        shard(share.shard.value_or(whole_shard(config))),
        checkpoint_(checkpoint),
        rounding_(rounding),
        ranks_on_host_(share.ranks_on_host),
        backend_(backend) {}

  const ModelConfig& config;
  const Shard shard;

  Norm norm(const std::string& name, int width) {
    Norm made{vector(name + ".weight", width), config.norm_epsilon};
    if (config.layer_norm) made.bias = vector(name + ".bias", width);
    return made;
  }

  Linear linear(const std::string& name, const Axis& outputs, const Axis& inputs, bool has_bias) {
    Linear made{matrix(name, outputs, inputs, rounding_)};
    // Where ranks divide the inputs, their sum must have the bias once.
    if (has_bias && inputs.kept[0].first == 0) made.bias = vector(name + ".bias", outputs);
    return made;
  }

  /// For a small matrix on which much depends, such as a router.
  MatrixId unrounded_matrix(const std::string& name, const Axis& rows) {
    return matrix(name, rows, config.hidden_size, Quantization::none);
  }

  /// Rounding these to four bits costs far more quality than it saves bytes.
  MatrixId vocabulary_matrix(const std::string& name) {
    return matrix(name, {config.vocab_size, shard.vocabulary}, config.hidden_size,
                  rounding_ == Quantization::int4 ? Quantization::int8 : rounding_);
  }

  VectorId vector(const std::string& name, const Axis& axis) {
    const std::vector<float> all = tensor_values(checkpoint_.tensor(name, 1, axis.size));
    std::vector<float> values;
    for (const int64_t index : axis.indices()) values.push_back(all[index]);
    return backend_.load_vector(values);
  }

  /// Of the matrices listed so far.
  size_t bytes() const { return bytes_; }

  void load(const std::optional<WeightCacheFile>& cache) {
    const Accelerator* device = backend_.accelerator();
    const size_t available =
        device != nullptr ? device->available_bytes() : available_memory_bytes() / ranks_on_host_;
    if (bytes_ > available) {
      fail(
          "the weights need {} MiB of memory and {} MiB is available; free some, or use "
          "--quantization int8 or int4, or a smaller model",
          bytes_ >> 20, available >> 20);
    }
    if (kept_ > 0) {
      log_warning(
          "--quantization leaves {} of {} matrices as they are: they are quantized "
          "already, or their width is no multiple of 32",
          kept_, matrices_.size());
    }
    backend_.load_matrices(matrices_, cache);
  }

 private:
  MatrixId matrix(const std::string& module, const Axis& rows, const Axis& columns,
                  Quantization rounding) {
    const std::string name = module + ".weight";
    Tensor tensor = cut(checkpoint_.tensor(name, rows.size, columns.size), rows, columns);
    DType type = tensor.type;
    if (rounding != Quantization::none) {
      const bool wide = rounding == Quantization::int8 || is_sensitive_matrix(config, name);
      DType wanted = wide ? DType::q8_0 : DType::q4_0;
      if (rounding == Quantization::fp8) wanted = DType::fp8;
      if (is_quantized(type) || columns.size % info(wanted).block_values != 0) {
        // Rounding only what AWQ and its like leave out is a use of its own.
        kept_ += has_separate_scales(type) ? 0 : 1;
      } else {
        type = wanted;
      }
    }
    matrices_.push_back({std::move(tensor), type});
    bytes_ += backend_.matrix_bytes(matrices_.back());
    return static_cast<MatrixId>(matrices_.size() - 1);
  }

  const Checkpoint& checkpoint_;
  Quantization rounding_;
  int ranks_on_host_;
  Backend& backend_;
  std::vector<MatrixSource> matrices_;
  size_t bytes_ = 0;
  int kept_ = 0;
};

AttentionWeights list_attention(const std::string& prefix, WeightList& list) {
  const ModelConfig& config = list.config;
  const int hidden = config.hidden_size;
  const Axis queries = Axis(config.heads, list.shard.heads) * config.head_dim;
  const Axis keys = Axis(config.kv_heads, list.shard.kv_heads) * config.head_dim;
  AttentionWeights weights{
      .query = list.linear(prefix + "q_proj", queries, hidden, config.qkv_bias),
      .key = list.linear(prefix + "k_proj", keys, hidden, config.qkv_bias),
      .value = list.linear(prefix + "v_proj", keys, hidden, config.qkv_bias),
      .output = list.linear(prefix + "o_proj", hidden, queries, config.output_bias),
  };
  if (config.attention_gate) {
    weights.gate = list.linear(prefix + "gate_proj", queries, hidden, config.qkv_bias);
  }
  if (config.qk_norm) {
    weights.query_norm = list.norm(prefix + "q_norm", config.head_dim);
    weights.key_norm = list.norm(prefix + "k_norm", config.head_dim);
  }
  return weights;
}

Axis value_heads_of(const Axis& key_heads, const DeltaShape& shape) {
  const int ratio = shape.value_heads / shape.key_heads;
  if (!shape.tiled_heads) return key_heads * ratio;
  Axis tiles = key_heads;
  for (int tile = 1; tile < ratio; ++tile) tiles = tiles + key_heads;
  return tiles;
}

DeltaWeights list_delta(const std::string& prefix, WeightList& list) {
  const DeltaShape& shape = list.config.delta;
  const int hidden = list.config.hidden_size;
  const Axis key_heads(shape.key_heads, list.shard.delta_heads);
  const Axis value_heads = value_heads_of(key_heads, shape);
  const Axis keys = key_heads * shape.key_dim;
  const Axis values = value_heads * shape.value_dim;
  const Axis channels = keys + keys + values;
  return {
      .channels = list.linear(prefix + "in_proj_qkv", channels, hidden, false),
      .gates = list.linear(prefix + "in_proj_z", values, hidden, false),
      .strengths = {list.unrounded_matrix(prefix + "in_proj_b", value_heads)},
      .decays = {list.unrounded_matrix(prefix + "in_proj_a", value_heads)},
      .decay_rates = list.vector(prefix + "decay_rate", value_heads),
      .decay_biases = list.vector(prefix + "dt_bias", value_heads),
      .convolution = list.vector(prefix + "conv1d.weight", channels * shape.conv_width),
      .output_norm = list.norm(prefix + "norm", shape.value_dim),
      .output = list.linear(prefix + "out_proj", hidden, values, false),
  };
}

MlpWeights list_mlp(const std::string& prefix, const Axis& inner, WeightList& list) {
  const ModelConfig& config = list.config;
  const int hidden = config.hidden_size;
  MlpWeights weights{};
  if (config.gated_mlp) {
    weights.gate = list.linear(prefix + "gate_proj", inner, hidden, config.mlp_bias);
  }
  weights.up = list.linear(prefix + "up_proj", inner, hidden, config.mlp_bias);
  weights.down = list.linear(prefix + "down_proj", hidden, inner, config.mlp_bias);
  return weights;
}

MixtureWeights list_mixture(const std::string& prefix, WeightList& list) {
  const ExpertShape& shape = list.config.experts;
  MixtureWeights weights{.router = {list.unrounded_matrix(prefix + "gate", shape.count)}};
  for (int index = list.shard.experts.first; index < list.shard.experts.end(); ++index) {
    const MlpWeights expert =
        list_mlp(fmt::format("{}experts.{}.", prefix, index), shape.intermediate_size, list);
    weights.experts.push_back({expert.gate.value().weight, expert.up.weight, expert.down.weight});
  }
  return weights;
}

LayerWeights list_layer(int index, WeightList& list) {
  const ModelConfig& config = list.config;
  const std::string layer = fmt::format("model.layers.{}.", index);
  const LayerSpec spec = config.layer(index);
  const auto norm = [&](const char* name) { return list.norm(layer + name, config.hidden_size); };
  LayerWeights weights{};
  weights.mixer_norm = norm("input_layernorm");
  if (spec.mixer == LayerSpec::Mixer::attention) {
    weights.mixer = list_attention(layer + "self_attn.", list);
  } else {
    weights.mixer = list_delta(layer + "linear_attn.", list);
  }
  if (config.post_norms) {
    weights.mixer_post_norm = norm("post_attention_layernorm");
    weights.mlp_norm = norm("pre_feedforward_layernorm");
    weights.mlp_post_norm = norm("post_feedforward_layernorm");
  } else {
    weights.mlp_norm = norm("post_attention_layernorm");
  }
  if (spec.experts) {
    weights.mlp = list_mixture(layer + "mlp.", list);
  } else {
    weights.mlp = list_mlp(layer + "mlp.", {config.intermediate_size, list.shard.inner}, list);
  }
  return weights;
}

}  // namespace

DecoderWeights load_decoder_weights(const Checkpoint& checkpoint, Quantization rounding,
                                    const std::optional<WeightCacheFile>& cache, Backend& backend,
                                    const RankShare& share) {
  const ModelConfig& config = checkpoint.config();
  backend.require_ops(config);
  WeightList list(checkpoint, rounding, share, backend);
  const Shard& shard = list.shard;
  DecoderWeights weights{.shard = shard};
  if (shard.is_first_stage()) {
    weights.embeddings = list.vocabulary_matrix("model.embed_tokens");
    if (config.learned_positions) {
      weights.positions = list.unrounded_matrix("model.embed_positions", config.max_positions);
    }
  }
  const size_t table_bytes = list.bytes();
  for (int index = shard.layers.first; index < shard.layers.end(); ++index) {
    weights.layers.push_back(list_layer(index, list));
  }
  weights.layer_bytes = list.bytes() - table_bytes;
  if (shard.is_first_stage()) {
    weights.final_norm = list.norm("model.norm", config.hidden_size);
    weights.head.weight =
        config.tied_embeddings ? weights.embeddings : list.vocabulary_matrix("lm_head");
  }
  weights.bytes = list.bytes();
  list.load(cache);
  for (LayerWeights& layer : weights.layers) {
    if (auto* mixture = std::get_if<MixtureWeights>(&layer.mlp)) {
      mixture->id = backend.group_experts({config.experts, shard.experts.first, mixture->experts});
    }
  }
  return weights;
}

}  // namespace tokenmill
