#include "model/checkpoint/random_checkpoint.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include "formats/half.h"
#include "formats/quant_block.h"
#include "formats/scaled_matrix.h"
#include "formats/tensor_views.h"
#include "model/network.h"

namespace tokenmill {
namespace {

/// Every row is a window into one short run of noise, so a large model costs no memory here.
class RandomCheckpoint : public Checkpoint {
 public:
  explicit RandomCheckpoint(ModelConfig config) : config_(std::move(config)) {
    if (is_quantized(config_.weight_type)) config_.weight_type = DType::bf16;
    size_t widest = std::max(
        {config_.hidden_size, config_.intermediate_size, config_.heads * config_.head_dim});
    size_t tallest = std::max<size_t>(widest, config_.vocab_size);
    for (const TensorSpec& spec : model_tensors(config_)) {
      widest = std::max<size_t>(widest, spec.columns.size);
      tallest = std::max<size_t>(tallest, spec.rows.size);
    }
    ones_.assign(widest, 1);
    const size_t value_bytes = info(config_.weight_type).block_bytes;
    noise_.resize((kStarts + tallest + widest) * value_bytes);
    std::minstd_rand random;
    const float bound = std::sqrt(3.0F / static_cast<float>(config_.hidden_size));
    for (size_t at = 0; at < noise_.size(); at += value_bytes) {
      const float value = bound * (static_cast<float>(random()) * 0x1p-30F - 1);
      uint32_t bits = std::bit_cast<uint32_t>(value);
      if (config_.weight_type == DType::f16) bits = float_to_half(value);
      if (config_.weight_type == DType::bf16) bits >>= 16;
      std::memcpy(&noise_[at], &bits, value_bytes);
    }
    if (!config_.quantization) return;
    // Without its lowest bit, no FP8 code is NaN.
    codes_.resize(kStarts + tallest + widest);
    for (std::byte& code : codes_) code = static_cast<std::byte>(random() & 0xfe);
    scales_.assign(widest / 32, std::ldexp(bound, -config_.quantization->schemes[0].bits));
    // The FP4 types have a byte for a scale: an exponent, or for NVFP4 an FP8 number.
    const DType type = config_.quantization->schemes[0].type;
    if (type == DType::mxfp4 || type == DType::nvfp4) {
      std::ranges::fill(as_writable_bytes(std::span(scales_)),
                        type == DType::mxfp4 ? std::byte{120} : std::byte{8});
    }
  }

  const ModelConfig& config() const override { return config_; }
  std::vector<std::filesystem::path> files() const override { return {}; }

  Tensor tensor(const std::string& name, int64_t rows, int64_t columns) const override {
    if (name.ends_with("norm.weight") || name.ends_with("_scale")) {
      return {name, DType::f32, rows, columns, std::as_bytes(std::span(ones_))};
    }
    const size_t start = std::hash<std::string>()(name) % kStarts;
    // Slow decay, so that a recurrent state remembers far back.
    if (name.ends_with(".decay_rate")) return uniform_vector(name, columns, start, -0.1F, -0.001F);
    if (name.ends_with(".conv1d.weight")) return uniform_vector(name, columns, start, -1, 1);
    if (config_.quantization && rows > 1 && columns % 32 == 0 &&
        config_.quantization->covers(name)) {
      return scaled_tensor(name, scaled_noise(rows, columns, start), nullptr);
    }
    const size_t value_bytes = info(config_.weight_type).block_bytes;
    Tensor made{name, config_.weight_type, rows, columns,
                std::span(noise_).subspan(start * value_bytes)};
    made.row_stride = value_bytes;
    return made;
  }

 private:
  static constexpr size_t kStarts = 1 << 16;

  static Tensor uniform_vector(const std::string& name, int64_t width, size_t seed, float low,
                               float high) {
    std::mt19937 random(seed);
    std::vector<float> values(width);
    for (float& value : values)
      value = low + (high - low) * static_cast<float>(random()) * 0x1p-32F;
    return vector_tensor(name, std::move(values));
  }

  ScaledMatrix scaled_noise(int64_t rows, int64_t columns, size_t start) const {
    const StoredQuantization::Scheme& scheme = config_.quantization->schemes[0];
    const PackedCodes codes = {std::span(codes_).subspan(start), scheme.bits, 1};
    ScaledMatrix made{.type = scheme.type,
                      .outputs = rows,
                      .inputs = columns,
                      .group_inputs = scheme.group_inputs != 0 ? scheme.group_inputs : columns,
                      .group_outputs = rows,
                      .codes = codes};
    if (quant_scheme(scheme.type).has_offset) made.zeros = codes;
    made.scales = {"", DType::f32, 1, made.groups(), std::as_bytes(std::span(scales_))};
    return made;
  }

  ModelConfig config_;
  std::vector<float> ones_;
  std::vector<std::byte> noise_;
  std::vector<std::byte> codes_;
  std::vector<float> scales_;
};

}  // namespace

std::unique_ptr<Checkpoint> random_checkpoint(ModelConfig config) {
  return std::make_unique<RandomCheckpoint>(std::move(config));
}

}  // namespace tokenmill
