#include "model/draft/mtp.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "hub/gguf_choice.h"
#include "model/checkpoint/gguf_model.h"
#include "model/draft/mtp_weights.h"

namespace tokenmill {
namespace {

/// A state and the next token's embedding pass a norm each and one projection, and then an ordinary
/// block.
class MtpHead final : public DraftHead {
 public:
  MtpHead(const MtpWeights& weights, Decoder& target, const ModelOptions& options, ThreadPool& pool)
      : DraftHead(weights.config(), target, {kFinalNorm}, {}) {
    const Scope root = scope();
    const int width = config_.hidden_size;
    state_identity = "MTP";
    embedding_norm_ = root.norm("enorm", width);
    state_norm_ = root.norm("hnorm", width);
    projection_ = root.linear("eh_proj", width, 2 * width, false, Scope::Kind::sensitive);
    joined_ = root.buffer("joined", 2 * width);
    load(std::bind_front(&MtpWeights::tensor, &weights), options, pool);
  }

  void forward(const Batch& batch) override {
    const int width = config_.hidden_size;
    begin(batch);
    embed(batch, residual_);
    normalise({residual_}, embedding_norm_, {joined_}, width, batch.rows());
    normalise({states_}, state_norm_, {joined_, width}, width, batch.rows());
    backend().linear({"join", joined_, 0, batch.rows()},
                     std::array{LinearOutput{projection_, residual_}});
    run_layers(batch, residual_);
  }

 private:
  BufferId combine(int /*rows*/) override { return tapped_; }

  Norm embedding_norm_{};
  Norm state_norm_{};
  Linear projection_{};
  BufferId joined_{};
};

}  // namespace

bool has_mtp_layer(const GgufFile& file) {
  try {
    GgufHeaderCheck().check(file, file.path().string());
  } catch (const Error&) {
    return false;
  }
  return std::ranges::any_of(file.tensors(), [](const GgufFile::TensorEntry& entry) {
    return entry.name.ends_with(".nextn.eh_proj.weight");
  });
}

std::filesystem::path find_mtp_weights(const std::filesystem::path& model,
                                       const ModelConfig& config) {
  // Looking means reading the files' headers again.
  constexpr std::array kFamilies = {"qwen3_5", "qwen3_5_moe", "deepseek_v3", "glm4_moe_lite",
                                    "nemotron_h"};
  if (std::ranges::count(kFamilies, config.architecture) == 0) return {};
  if (MtpWeights(model).exists()) return model;
  if (!is_gguf(model)) return {};
  std::set<std::string> files;
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::absolute(model).parent_path();
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    files.insert(entry.path().filename());
  }
  // A folder may hold several models, each with its own.
  for (std::string name; !(name = choose_mtp_file(files, model.filename())).empty();
       files.erase(name)) {
    if (has_mtp_layer(GgufFile(folder / name)) && MtpWeights(folder / name).fits(config)) {
      return folder / name;
    }
  }
  return {};
}

std::unique_ptr<DraftHead> load_mtp_head(const std::filesystem::path& path, Decoder& target,
                                         const ModelOptions& options, ThreadPool& pool) {
  const MtpWeights weights(path);
  if (!weights.exists()) fail<UsageError>("{} has no MTP layer", path.string());
  if (!weights.fits(target.config())) {
    fail<UsageError>("the MTP layer of {} belongs to a model of another shape", path.string());
  }
  return std::make_unique<MtpHead>(weights, target, options, pool);
}

}  // namespace tokenmill
