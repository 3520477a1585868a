#include "model/checkpoint/checkpoint.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "formats/damage.h"
#include "formats/safetensors.h"
#include "formats/tensor_views.h"
#include "model/checkpoint/gguf_model.h"
#include "model/checkpoint/hf_config.h"
#include "model/checkpoint/weight_files.h"
#include "model/network.h"

namespace tokenmill {
namespace {

namespace fs = std::filesystem;

class FileCheckpoint : public Checkpoint {
 public:
  const ModelConfig& config() const override { return config_; }
  std::vector<fs::path> files() const override { return files_; }

  Tensor tensor(const std::string& name, int64_t rows, int64_t columns) const override {
    std::optional<Tensor> found = find(name, rows, columns);
    // Tied weights are stored once, under either name.
    if (!found && config_.tied_embeddings) {
      if (name == kHeadName) found = find(kEmbeddingsName, rows, columns);
      if (name == kEmbeddingsName) found = find(kHeadName, rows, columns);
    }
    if (!found) fail("{} has no tensor '{}'", path_.string(), name);
    return *found;
  }

 protected:
  static constexpr const char* kEmbeddingsName = "model.embed_tokens.weight";
  static constexpr const char* kHeadName = "lm_head.weight";

  explicit FileCheckpoint(fs::path path) : path_(std::move(path)) {}

  /// See StoredTensors.
  virtual std::optional<Tensor> stored(const std::string& name, int64_t rows,
                                       int64_t columns) const = 0;

  std::optional<Tensor> find(const std::string& name, int64_t rows, int64_t columns) const {
    return find_tensor(layout_, config_, std::bind_front(&FileCheckpoint::stored, this), name, rows,
                       columns);
  }

  fs::path path_;
  ModelConfig config_;
  TensorLayout layout_;
  std::vector<fs::path> files_;
};

class GgufCheckpoint final : public FileCheckpoint {
 public:
  explicit GgufCheckpoint(const fs::path& path)
      : FileCheckpoint(path), file_(path, GgufFile::Parts::all) {
    files_ = file_.paths();
    config_ = config_from_gguf(file_);
    layout_ = gguf_layout(config_);
    if (file_.tensors().empty()) fail("{} holds a vocabulary but no weights", path.string());
    const std::set<std::string> known = stored_tensor_names(layout_, config_);
    std::vector<const GgufFile::TensorEntry*> scales;
    for (const GgufFile::TensorEntry& entry : file_.tensors()) {
      if (is_gguf_setting(entry.name) || gguf_layer(entry.name) >= config_.layers) continue;
      if (!known.contains(std::string(entry.name)) &&
          !known.contains(without_expert_number(entry.name))) {
        if (is_activation_scale(entry.name)) continue;
        if (!entry.name.ends_with(".scale")) refuse(entry);
        scales.push_back(&entry);
      }
      if (!tensors_.emplace(entry.name, file_.tensor(entry)).second) {
        fail("{} is damaged: tensor {} appears twice", path_.string(), quoted_name(entry.name));
      }
    }
    for (const GgufFile::TensorEntry* entry : scales) attach_scale(*entry);
  }

 private:
  /// Skipping a weight would silently compute another model.
  [[noreturn]] void refuse(const GgufFile::TensorEntry& entry) const {
    fail("{} has the tensor {}, which is no part of a supported {} model", path_.string(),
         quoted_name(entry.name), config_.architecture);
  }

  /// These say how a GPU would round inputs, keys and values, and change no result.
  static bool is_activation_scale(std::string_view name) {
    return name.ends_with(".input_scale") || name.ends_with(".k_scale") ||
           name.ends_with(".v_scale");
  }

  /// MODULE.scale multiplies MODULE.weight, with a value for each expert that it holds.
  void attach_scale(const GgufFile::TensorEntry& entry) {
    const std::string module(entry.name.substr(0, entry.name.rfind('.')));
    const auto found = tensors_.find(module + ".weight");
    if (found == tensors_.end() || !is_quantized(found->second.type)) refuse(entry);
    Tensor& weight = found->second;
    const int64_t count = entry.rows * entry.columns;
    const int matrices = module.ends_with("_exps") ? config_.experts.count : 1;
    if (count != 1 && (count != matrices || weight.rows % count != 0)) {
      fail("{} is damaged: tensor {} has {} values, but its weight needs {}", path_.string(),
           quoted_name(entry.name), count, matrices);
    }
    for (const float factor : tensor_values(file_.tensor(entry))) {
      if (!std::isfinite(factor)) {
        fail("{} is damaged: tensor {} has the value {}", path_.string(), quoted_name(entry.name),
             factor);
      }
      weight.tensor_scales.push_back({factor});
    }
    weight.stacked_rows = weight.rows / count;
  }

  /// blk.0.ffn_up.7.weight becomes blk.0.ffn_up.*.weight.
  static std::string without_expert_number(std::string_view name) {
    const size_t end = name.rfind('.');
    if (end == std::string_view::npos) return std::string(name);
    const size_t start = name.substr(0, end).find_last_not_of("0123456789") + 1;
    return fmt::format("{}*{}", name.substr(0, start), name.substr(end));
  }

  std::optional<Tensor> stored(const std::string& name, int64_t /*rows*/,
                               int64_t /*columns*/) const override {
    const auto found = tensors_.find(name);
    return found != tensors_.end() ? std::optional(found->second) : std::nullopt;
  }

  GgufFile file_;
  std::map<std::string_view, Tensor> tensors_;
};

class SafetensorsCheckpoint final : public FileCheckpoint {
 public:
  explicit SafetensorsCheckpoint(const fs::path& folder) : FileCheckpoint(folder) {
    files_ = {find_config_json(folder)};
    config_ = read_hf_config(files_[0]);
    layout_ = safetensors_layout(config_);
    for (const auto& [name, method] : kQuantizationFiles) {
      if (fs::exists(folder / name)) files_.push_back(folder / name);
    }
    shards_.emplace(folder);
    files_.insert(files_.end(), shards_->files().begin(), shards_->files().end());
    if (!config_.quantization) correct_weight_type();
    if (config_.tied_embeddings && has_its_own_head()) config_.tied_embeddings = false;
  }

 private:
  /// config.json often misstates it.
  void correct_weight_type() {
    const TensorSpec sample = layer_tensors(config_, 0)[0];
    if (const auto found = find(sample.name, sample.rows.size, sample.columns.size)) {
      config_.weight_type = found->type;
    }
  }

  /// As in transformers, a stored head that differs from the embeddings outweighs config.json.
  bool has_its_own_head() const {
    const auto head = find(kHeadName, config_.vocab_size, config_.hidden_size);
    if (!head || head->scaled) return false;
    const auto embeddings = find(kEmbeddingsName, config_.vocab_size, config_.hidden_size);
    if (!embeddings || embeddings->scaled || embeddings->type != head->type) return false;
    // Every row counts, since a fine-tune may train only those of its new tokens.
    bool differs = false;
    for (int64_t row = 0; row < head->rows && !differs; ++row) {
      differs = as_text(embeddings->row(row)) != as_text(head->row(row));
    }
    for (const Tensor* tensor : {&*head, &*embeddings}) {
      if (tensor->file != nullptr) tensor->file->release(tensor->bytes);
    }
    return differs;
  }

  std::optional<Tensor> stored(const std::string& name, int64_t rows,
                               int64_t columns) const override {
    return shards_->tensor(name, config_.quantization, rows, columns);
  }

  std::optional<SafetensorsFolder> shards_;  ///< Opened after the configuration has passed.
};

}  // namespace

std::unique_ptr<Checkpoint> open_checkpoint(const fs::path& path) {
  if (is_gguf(path)) return std::make_unique<GgufCheckpoint>(path);
  if (fs::is_directory(path)) return std::make_unique<SafetensorsCheckpoint>(path);
  reject_placeholder(path, MappedFile(path).bytes());
  fail("{} is neither a model folder nor a GGUF file", path.string());
}

ModelConfig read_model_config(const fs::path& path) {
  if (is_gguf(path)) return config_from_gguf(GgufFile(path, GgufFile::Parts::all));
  return read_hf_config(find_config_json(path));
}

}  // namespace tokenmill
