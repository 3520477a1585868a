#include <algorithm>

#include "model/families/json_settings.h"
#include "model/vision/gemma4_family.h"

// The unified Gemma 4 has no blocks: each of the decoder's rows is a projection of one large patch.
namespace tokenmill {
namespace {

class Gemma4UnifiedVision final : public Gemma4Family {
 public:
  Gemma4UnifiedVision(const std::filesystem::path& path, const VisionSettings& settings,
                      const ModelConfig& decoder)
      : Gemma4Family(path, settings, decoder) {
    const JsonFields& tower = settings.tower;
    shape_.blocks.hidden_size = read_size(tower, "mm_embed_dim", kMaxHiddenSize,
                                          tower.integer("hidden_size").value_or(3840));
    shape_.blocks.norm_epsilon = read_factor(tower, "rms_norm_eps", 1e-6F);
    shape_.blocks.layer_norm = true;
    shape_.patch_size = read_size(tower, "patch_size", kMaxPatchSize, 16) *
                        read_size(tower, "pooling_kernel_size", kMaxMergeSize, 3);
    shape_.merge_size = 1;
    weights_.rename_in_folder({
        {"v.patch_norm.1", "vision_embedder.patch_ln1"},
        {"v.patch_embd", "vision_embedder.patch_dense"},
        {"v.patch_norm.2", "vision_embedder.patch_ln2"},
        {"v.position_embd.weight", "vision_embedder.pos_embedding"},
        {"v.patch_norm.3", "vision_embedder.pos_norm"},
        {"mm.input_projection", "embed_vision.embedding_projection"},
    });
  }

  Tensor tensor(const std::string& name, int64_t rows, int64_t columns) const override {
    return weights_.get(name, rows, columns);
  }

  void declare(const Scope& scope) override {
    const auto layer_norm = [&](const char* module, int size) {
      Norm norm = scope.norm(module, size);
      norm.epsilon = 1e-5F;
      return norm;
    };
    const int width = shape_.blocks.hidden_size;
    pixel_norm_ = layer_norm("v.patch_norm.1", shape_.patch_values());
    embedding_ = {
        scope.linear("v.patch_embd", width, shape_.patch_values(), true, Scope::Kind::sensitive),
        scope.buffer("residual", width)};
    patch_norm_ = layer_norm("v.patch_norm.2", width);
    last_norm_ = layer_norm("v.patch_norm.3", width);
    declare_ends(scope, !weights_.is_mmproj());
  }

  void embed(Backend& backend, BufferId values, const Patches& patches,
             std::span<float> residual) const override {
    backend.linear({"patches", values, 0, patches.count, pixel_norm_}, {&embedding_, 1});
    std::ranges::copy(normalised(backend, patch_norm_, patches.count), residual.begin());
    add_positions(patches, residual);
  }

  std::span<const float> connect(Backend& backend, std::span<const float> residual,
                                 int rows) const override {
    backend.write(embedding_.buffer, residual);
    return project(backend, normalised(backend, last_norm_, rows));
  }

 private:
  std::span<float> normalised(Backend& backend, const Norm& norm, int rows) const {
    const BufferId buffer = embedding_.buffer;
    normalise_rows(backend, norm, shape_.blocks.hidden_size, buffer, buffer, rows);
    return backend.read(buffer, rows);
  }

  Norm pixel_norm_{};
  LinearOutput embedding_{};
  Norm patch_norm_{};
  Norm last_norm_{};
};

}  // namespace

std::unique_ptr<VisionFamily> make_gemma4_unified_vision(const std::filesystem::path& path,
                                                         const VisionSettings& settings,
                                                         const ModelConfig& decoder) {
  return std::make_unique<Gemma4UnifiedVision>(path, settings, decoder);
}

}  // namespace tokenmill
