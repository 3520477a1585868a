#include "model/weights.h"

#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"
#include "formats/quantize.h"

namespace tokenmill {
namespace {

/// Loads vectors at once and lists matrices, so that their total is known before any is read.
class WeightList {
 public:
  WeightList(const Checkpoint& checkpoint, Quantization quantization, Backend& backend)
      : checkpoint_(checkpoint), quantization_(quantization), backend_(backend) {}

  Norm norm(const std::string& name, int width) {
    Norm made{vector(name + ".weight", width), checkpoint_.config().norm_epsilon};
    if (checkpoint_.config().layer_norm) made.bias = vector(name + ".bias", width);
    return made;
  }

  Linear linear(const std::string& name, int outputs, int inputs, bool has_bias) {
    Linear made{matrix(name, outputs, inputs, quantization_)};
    if (has_bias) made.bias = vector(name + ".bias", outputs);
    return made;
  }

  /// For a small matrix on which much depends, such as a router.
  MatrixId unrounded_matrix(const std::string& name, int rows) {
    return matrix(name, rows, checkpoint_.config().hidden_size, Quantization::none);
  }

  /// Rounding these to four bits costs far more quality than it saves bytes.
  MatrixId vocabulary_matrix(const std::string& name) {
    const ModelConfig& config = checkpoint_.config();
    return matrix(name, config.vocab_size, config.hidden_size,
                  quantization_ == Quantization::int4 ? Quantization::int8 : quantization_);
  }

  /// Returns the bytes that the matrices take.
  size_t load(const std::optional<WeightCacheFile>& cache) {
    size_t bytes = 0;
    for (const MatrixSource& source : matrices_) bytes += backend_.matrix_bytes(source);
    if (const size_t available = available_memory_bytes(); bytes > available) {
      fail(
          "the weights need {} MiB of memory and {} MiB is available; free some, or use "
          "--quantization int8 or int4, or a smaller model",
          bytes >> 20, available >> 20);
    }
    if (kept_ > 0) {
      log_warning(
          "--quantization leaves {} of {} matrices as they are: they are quantized "
          "already, or their width is no multiple of 32",
          kept_, matrices_.size());
    }
    backend_.load_matrices(matrices_, cache);
    return bytes;
  }

  VectorId vector(const std::string& name, int width) {
    const Tensor tensor = checkpoint_.tensor(name, 1, width);
    std::vector<float> stored(width);
    dequantize(tensor.type, tensor.row(0), stored.data());
    std::vector<float> values(width);
    for (int i = 0; i < width; ++i) values[i] = stored[tensor.stored_index(i)];
    return backend_.load_vector(values);
  }

 private:
  MatrixId matrix(const std::string& name, int rows, int columns, Quantization quantization) {
    Tensor tensor = checkpoint_.tensor(name + ".weight", rows, columns);
    DType type = tensor.type;
    if (quantization != Quantization::none) {
      const bool wide = quantization == Quantization::int8 ||
                        is_sensitive_matrix(checkpoint_.config(), name + ".weight");
      const DType wanted = wide ? DType::q8_0 : DType::q4_0;
      if (is_quantized(type) || columns % info(wanted).block_values != 0) {
        // Rounding only what AWQ and its like leave out is a use of its own.
        kept_ += has_separate_scales(type) ? 0 : 1;
      } else {
        type = wanted;
      }
    }
    matrices_.push_back({std::move(tensor), type});
    return static_cast<MatrixId>(matrices_.size() - 1);
  }

  const Checkpoint& checkpoint_;
  Quantization quantization_;
  Backend& backend_;
  std::vector<MatrixSource> matrices_;
  int kept_ = 0;
};

AttentionWeights list_attention(const ModelConfig& config, const std::string& prefix,
                                WeightList& list) {
  const int hidden = config.hidden_size;
  const int query_width = config.heads * config.head_dim;
  const int kv_width = config.kv_heads * config.head_dim;
  AttentionWeights weights{
      .query = list.linear(prefix + "q_proj", query_width, hidden, config.qkv_bias),
      .key = list.linear(prefix + "k_proj", kv_width, hidden, config.qkv_bias),
      .value = list.linear(prefix + "v_proj", kv_width, hidden, config.qkv_bias),
      .output = list.linear(prefix + "o_proj", hidden, query_width, config.output_bias),
  };
  if (config.attention_gate) {
    weights.gate = list.linear(prefix + "gate_proj", query_width, hidden, config.qkv_bias);
  }
  if (config.qk_norm) {
    weights.query_norm = list.norm(prefix + "q_norm", config.head_dim);
    weights.key_norm = list.norm(prefix + "k_norm", config.head_dim);
  }
  return weights;
}

DeltaWeights list_delta(const ModelConfig& config, const std::string& prefix, WeightList& list) {
  const DeltaShape& shape = config.delta;
  const int hidden = config.hidden_size;
  const int value_width = shape.value_heads * shape.value_dim;
  return {
      .channels = list.linear(prefix + "in_proj_qkv", shape.channels(), hidden, false),
      .gates = list.linear(prefix + "in_proj_z", value_width, hidden, false),
      .strengths = {list.unrounded_matrix(prefix + "in_proj_b", shape.value_heads)},
      .decays = {list.unrounded_matrix(prefix + "in_proj_a", shape.value_heads)},
      .decay_rates = list.vector(prefix + "decay_rate", shape.value_heads),
      .decay_biases = list.vector(prefix + "dt_bias", shape.value_heads),
      .convolution = list.vector(prefix + "conv1d.weight", shape.channels() * shape.conv_width),
      .output_norm = list.norm(prefix + "norm", shape.value_dim),
      .output = list.linear(prefix + "out_proj", hidden, value_width, false),
  };
}

MlpWeights list_mlp(const ModelConfig& config, const std::string& prefix, int inner,
                    WeightList& list) {
  const int hidden = config.hidden_size;
  MlpWeights weights{};
  if (config.gated_mlp) {
    weights.gate = list.linear(prefix + "gate_proj", inner, hidden, config.mlp_bias);
  }
  weights.up = list.linear(prefix + "up_proj", inner, hidden, config.mlp_bias);
  weights.down = list.linear(prefix + "down_proj", hidden, inner, config.mlp_bias);
  return weights;
}

MixtureWeights list_mixture(const ModelConfig& config, const std::string& prefix,
                            WeightList& list) {
  MixtureWeights weights{.router = {list.unrounded_matrix(prefix + "gate", config.experts.count)}};
  for (int index = 0; index < config.experts.count; ++index) {
    const MlpWeights expert = list_mlp(config, fmt::format("{}experts.{}.", prefix, index),
                                       config.experts.intermediate_size, list);
    weights.experts.push_back({expert.gate.value().weight, expert.up.weight, expert.down.weight});
  }
  return weights;
}

LayerWeights list_layer(const ModelConfig& config, int index, WeightList& list) {
  const std::string layer = fmt::format("model.layers.{}.", index);
  const LayerSpec spec = config.layer(index);
  const auto norm = [&](const char* name) { return list.norm(layer + name, config.hidden_size); };
  LayerWeights weights{};
  weights.mixer_norm = norm("input_layernorm");
  if (spec.mixer == LayerSpec::Mixer::attention) {
    weights.mixer = list_attention(config, layer + "self_attn.", list);
  } else {
    weights.mixer = list_delta(config, layer + "linear_attn.", list);
  }
  if (config.post_norms) {
    weights.mixer_post_norm = norm("post_attention_layernorm");
    weights.mlp_norm = norm("pre_feedforward_layernorm");
    weights.mlp_post_norm = norm("post_feedforward_layernorm");
  } else {
    weights.mlp_norm = norm("post_attention_layernorm");
  }
  if (spec.experts) {
    weights.mlp = list_mixture(config, layer + "mlp.", list);
  } else {
    weights.mlp = list_mlp(config, layer + "mlp.", config.intermediate_size, list);
  }
  return weights;
}

}  // namespace

DecoderWeights load_decoder_weights(const Checkpoint& checkpoint, Quantization quantization,
                                    const std::optional<WeightCacheFile>& cache, Backend& backend) {
  const ModelConfig& config = checkpoint.config();
  backend.require_ops(config);
  WeightList list(checkpoint, quantization, backend);
  DecoderWeights weights{};
  weights.embeddings = list.vocabulary_matrix("model.embed_tokens");
  if (config.learned_positions) {
    weights.positions = list.unrounded_matrix("model.embed_positions", config.max_positions);
  }
  for (int index = 0; index < config.layers; ++index) {
    weights.layers.push_back(list_layer(config, index, list));
  }
  weights.final_norm = list.norm("model.norm", config.hidden_size);
  weights.head.weight =
      config.tied_embeddings ? weights.embeddings : list.vocabulary_matrix("lm_head");
  weights.bytes = list.load(cache);
  for (LayerWeights& layer : weights.layers) {
    if (auto* mixture = std::get_if<MixtureWeights>(&layer.mlp)) {
      mixture->id = backend.group_experts({config.experts, 0, mixture->experts});
    }
  }
  return weights;
}

}  // namespace tokenmill
