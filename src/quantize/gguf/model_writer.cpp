#include "quantize/gguf/model_writer.h"

#include <fmt/core.h>

#include <algorithm>

#include "formats/gguf_model.h"
#include "formats/tensor_views.h"

namespace tokenmill::quantize {
namespace {

constexpr const char* kFinalNormName = "output_norm.weight";

struct LayerNorm {
  std::string name;
  int width;
  std::vector<float> LayerTensors::* values;
};

std::vector<LayerNorm> layer_norms(const ModelConfig& config, int layer) {
  const auto name = [&](const char* part) { return fmt::format("blk.{}.{}.weight", layer, part); };
  std::vector<LayerNorm> norms = {
      {name("attn_norm"), config.hidden_size, &LayerTensors::attention_norm},
      {name("ffn_norm"), config.hidden_size, &LayerTensors::mlp_norm}};
  if (config.qk_norm) {
    norms.push_back({name("attn_q_norm"), config.head_dim, &LayerTensors::query_norm});
    norms.push_back({name("attn_k_norm"), config.head_dim, &LayerTensors::key_norm});
  }
  return norms;
}

}  // namespace

void ModelWriter::start(const ModelConfig& config, const ModelDescription& description,
                        std::span<const DType> plan) {
  config_ = config;
  std::vector<GgufTensor> tensors;
  const auto add_vector = [&](std::string name, int width) {
    tensors.push_back({std::move(name), DType::f32, 0, width});
  };
  const std::span divisors = description.rope_divisors;
  if (!divisors.empty()) add_vector(std::string(kGgufRopeDivisors), config.head_dim / 2);
  const std::vector<MatrixSpec> matrices = list_matrices(config);
  for (size_t i = 0; i < matrices.size(); ++i) {
    const MatrixSpec& matrix = matrices[i];
    if (matrix.role == Role::query) {
      for (const LayerNorm& norm : layer_norms(config, matrix.layer))
        add_vector(norm.name, norm.width);
    }
    tensors.push_back({matrix.gguf_name + ".weight", plan[i], matrix.rows, matrix.columns});
    if (matrix.has_bias) add_vector(matrix.gguf_name + ".bias", matrix.rows);
  }
  add_vector(kFinalNormName, config.hidden_size);
  file_.start(description.metadata, std::move(tensors));
  if (!divisors.empty()) file_.write(kGgufRopeDivisors, std::as_bytes(divisors));
}

void ModelWriter::write_layer(int layer, const LayerTensors& tensors, const RoundedLayer& rounded) {
  for (const LayerNorm& norm : layer_norms(config_, layer)) {
    file_.write(norm.name, std::as_bytes(std::span(tensors.*norm.values)));
  }
  for (int role = 0; role < kProjections; ++role) {
    const MatrixSpec matrix = matrix_spec(config_, static_cast<Role>(role), layer);
    write_rows(matrix, ".weight", rounded[role]);
    if (matrix.has_bias)
      write_rows(matrix, ".bias", std::as_bytes(std::span(tensors.biases[role])));
  }
}

void ModelWriter::write_rows(const MatrixSpec& matrix, const char* suffix,
                             std::span<const std::byte> rows) {
  const std::string name = matrix.gguf_name + suffix;
  if (config_.architecture != "llama" || (matrix.role != Role::query && matrix.role != Role::key)) {
    return file_.write(name, rows);
  }
  const std::vector<int64_t> places = interleaved_rotary_order(matrix.rows, config_.head_dim);
  const size_t row_bytes = rows.size() / matrix.rows;
  std::vector<std::byte> interleaved(rows.size());
  for (int row = 0; row < matrix.rows; ++row) {
    std::copy_n(&rows[row * row_bytes], row_bytes, &interleaved[places[row] * row_bytes]);
  }
  file_.write(name, interleaved);
}

void ModelWriter::write_table_rows(const MatrixSpec& table, std::span<const std::byte> rows) {
  write_rows(table, ".weight", rows);
}

size_t ModelWriter::finish(std::span<const float> final_norm) {
  file_.write(kFinalNormName, std::as_bytes(final_norm));
  return file_.commit();
}

}  // namespace tokenmill::quantize
