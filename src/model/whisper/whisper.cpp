#include "model/whisper/whisper.h"

#include <optional>
#include <string>

#include "base/error.h"
#include "formats/tensor_views.h"
#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/random_checkpoint.h"
#include "model/checkpoint/weight_files.h"

namespace tokenmill {

/// A folder's configuration, and its tensors under the names that the layers declare.
class WhisperTensors {
 public:
  WhisperTensors(const std::filesystem::path& folder, const ModelOptions& options)
      : config_(read_whisper_config(folder)), narrows_(options.quantization == Quantization::none) {
    if (options.backend.device == Device::cuda) {
      fail<UsageError>("--device cuda does not run Whisper; use --device cpu");
    }
    if (options.random_weights) {
      random_ = random_checkpoint(config_.decoder);
    } else {
      files_.emplace(folder);
    }
  }

  const WhisperConfig& config() const { return config_; }

  /// `part` is "encoder" or "decoder".
  FindTensor of(const std::string& part) const {
    return [this, part](const std::string& name, int64_t rows, int64_t columns) {
      if (random_) return random_->tensor(part + name, rows, columns);
      // A bias on the keys would change no attention weight, so Whisper has none.
      if (name.ends_with("k_proj.bias")) return vector_tensor(name, std::vector<float>(columns));
      const Tensor found = files_->stored(stored_name(part, name), rows, columns);
      return narrows_ && part == "decoder" ? narrowed(found) : found;
    };
  }

 private:
  static std::string stored_name(const std::string& part, std::string name) {
    if (name.starts_with("proj_out")) return name;
    constexpr std::pair<std::string_view, std::string_view> kSpellings[] = {
        {".o_proj", ".out_proj"},
        {".mlp.up_proj", ".fc1"},
        {".mlp.down_proj", ".fc2"},
        {".input_layernorm", ".self_attn_layer_norm"},
        {".post_attention_layernorm", ".final_layer_norm"}};
    for (const auto& [declared, stored] : kSpellings) {
      const size_t at = name.find(declared);
      if (at != std::string::npos) name.replace(at, declared.size(), stored);
    }
    return "model." + part + "." + name;
  }

  WhisperConfig config_;
  bool narrows_;  ///< Decoding reads every weight for each token, so their size sets its speed.
  std::optional<WeightFiles> files_;
  std::unique_ptr<Checkpoint> random_;
};

Whisper::Whisper(const std::filesystem::path& folder, const ModelOptions& options, ThreadPool& pool)
    : Whisper(WhisperTensors(folder, options), options, pool) {}

Whisper::Whisper(const WhisperTensors& tensors, const ModelOptions& options, ThreadPool& pool)
    : config_(tensors.config()),
      encoder_(config_, tensors.of("encoder"), options, pool),
      decoder_(config_.decoder, tensors.of("decoder"), options, pool) {}

void Whisper::begin_encoding(std::span<const float> features, const WindowSlot& slot) {
  encoder_.embed(features, slot.layout);
  slot_ = slot;
  slice_ = 0;
}

bool Whisper::continue_encoding() {
  const int layer = slice_++;
  const int decoder_layer = layer - config_.encoder.layers;
  if (decoder_layer < 0) {
    encoder_.run_layer(layer);
    return false;
  }
  if (decoder_layer == 0) decoder_.take_encoded(encoder_.finish(), slot_);
  decoder_.store_layer(decoder_layer, slot_.index);
  return decoder_layer + 1 == config_.decoder.layers;
}

}  // namespace tokenmill
