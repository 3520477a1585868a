#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "formats/tensor_views.h"
#include "model/families/json_settings.h"
#include "model/vision/gemma4_family.h"

// Gemma 4's tower has blocks like its decoder's, and averages the patches of a merged square.
namespace tokenmill {
namespace {

class Gemma4Vision final : public Gemma4Family {
 public:
  Gemma4Vision(const std::filesystem::path& path, const VisionSettings& settings,
               const ModelConfig& decoder)
      : Gemma4Family(path, settings, decoder) {
    rename_tensors();
    read_blocks(settings.tower);
    shape_.columns_turn_first = true;
    shape_.merge_size = read_size(settings.tower, "pooling_kernel_size", kMaxMergeSize,
                                  settings.tower.integer("scale_factor").value_or(3));
    for (auto& channel : shape_.levels) {
      for (float& level : channel) level = 2 * level - 1;
    }
  }

  Tensor tensor(const std::string& name, int64_t rows, int64_t columns) const override {
    Tensor stored = weights_.get(name, rows, columns);
    if (name.ends_with("attn_q.weight") || name.ends_with("attn_k.weight")) {
      return select_rows(std::move(stored), rotary_order(rows));
    }
    if (!name.ends_with("q_norm.weight") && !name.ends_with("k_norm.weight")) return stored;
    const std::vector<float> all = tensor_values(stored);
    std::vector<float> values;
    for (const int64_t index : rotary_order(columns)) values.push_back(all[index]);
    return vector_tensor(name, std::move(values));
  }

  void declare(const Scope& scope) override {
    const int width = shape_.blocks.hidden_size;
    embedding_ = {
        scope.linear("v.patch_embd", width, shape_.patch_values(), false, Scope::Kind::unquantized),
        scope.buffer("residual", width)};
    declare_ends(scope, false);
    const bool standardises = weights_.find("v.std_bias").has_value();
    centres_ = standardises ? tensor_values(weights_.get("v.std_bias", 1, width))
                            : std::vector<float>(width, 0);
    scales_ = standardises ? tensor_values(weights_.get("v.std_scale", 1, width))
                           : std::vector<float>(width, 1);
  }

  void embed(Backend& backend, BufferId values, const Patches& patches,
             std::span<float> residual) const override {
    std::ranges::copy(read_product(backend, {"patches", values, 0, patches.count}, embedding_),
                      residual.begin());
    add_positions(patches, residual);
  }

  std::span<const float> connect(Backend& backend, std::span<const float> residual,
                                 int rows) const override {
    const size_t width = shape_.blocks.hidden_size;
    const size_t merged = shape_.merged_patches();
    const float factor = std::sqrt(static_cast<float>(width)) / static_cast<float>(merged);
    std::vector<float> pooled(rows * width);
    for (size_t at = 0; at < pooled.size(); ++at) {
      const size_t column = at % width;
      float sum = 0;
      for (size_t patch = 0; patch < merged; ++patch) {
        sum += residual[(at / width * merged + patch) * width + column];
      }
      pooled[at] = (sum * factor - centres_[column]) * scales_[column];
    }
    return project(backend, pooled);
  }

 private:
  void rename_tensors() {
    weights_.rename_in_folder({
        {"v.patch_embd", "vision_tower.patch_embedder.input_proj"},
        {"v.position_embd.weight", "vision_tower.patch_embedder.position_embedding_table"},
        {"v.std_", "vision_tower.std_"},
        {"v.blk", "vision_tower.encoder.layers"},
        {"mm.input_projection", "embed_vision.embedding_projection"},
        {"ln1", "input_layernorm"},
        {"attn_post_norm", "post_attention_layernorm"},
        {"ln2", "pre_feedforward_layernorm"},
        {"ffn_post_norm", "post_feedforward_layernorm"},
        {"attn_q_norm", "self_attn.q_norm"},
        {"attn_k_norm", "self_attn.k_norm"},
        {"attn_q", "self_attn.q_proj*"},
        {"attn_k", "self_attn.k_proj*"},
        {"attn_v", "self_attn.v_proj*"},
        {"attn_out", "self_attn.o_proj*"},
        {"ffn_gate", "mlp.gate_proj*"},
        {"ffn_up", "mlp.up_proj*"},
        {"ffn_down", "mlp.down_proj*"},
        // Those seven hold their bounds, and a module that holds their weights.
        {"*.weight", ".linear.weight"},
        {"*", ""},
    });
  }

  void read_blocks(const JsonFields& tower) {
    const std::optional<Tensor> norm = weights_.find("v.blk.0.attn_q_norm.weight");
    const std::optional<Tensor> keys = weights_.find("v.blk.0.attn_k.weight");
    // An mmproj file has these two in its tensors' shapes alone.
    const int64_t head_dim = norm ? std::max<int64_t>(norm->columns, 1) : 64;
    read_block_sizes(tower.with_defaults(
        fmt::format(R"({{"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 16,
                         "num_attention_heads": 12, "patch_size": 16, "head_dim": {},
                         "num_key_value_heads": {}}})",
                    head_dim, keys ? keys->rows / head_dim : 12)));
    ModelConfig& blocks = shape_.blocks;
    if (blocks.activation != Activation::gelu_tanh) {
      fail_unsupported(tower.source(), "this activation in Gemma 4's vision tower");
    }
    blocks.qk_norm = blocks.value_norm = blocks.post_norms = true;
    blocks.attention_scale = 1;
    set_axial_rope(tower, 100);
  }

  /// Each half of a stored head has pairs of its own, for one axis. Exchanging the middle quarters
  /// of queries and keys pairs each dimension with one in the other half, and changes no score.
  std::vector<int64_t> rotary_order(int64_t count) const {
    const int64_t quarter = shape_.blocks.head_dim / 4;
    std::vector<int64_t> order;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t part = i / quarter % 4;
      order.push_back(i + (part == 1 ? quarter : 0) - (part == 2 ? quarter : 0));
    }
    return order;
  }

  LinearOutput embedding_{};
  std::vector<float> centres_;
  std::vector<float> scales_;
};

}  // namespace

std::unique_ptr<VisionFamily> make_gemma4_vision(const std::filesystem::path& path,
                                                 const VisionSettings& settings,
                                                 const ModelConfig& decoder) {
  return std::make_unique<Gemma4Vision>(path, settings, decoder);
}

}  // namespace tokenmill
