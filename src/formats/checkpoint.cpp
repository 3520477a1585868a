#include "formats/checkpoint.h"

#include <list>
#include <map>

#include "base/error.h"
#include "formats/damage.h"
#include "formats/gguf_model.h"
#include "formats/hf_config.h"
#include "formats/safetensors.h"
#include "formats/scaled_layouts.h"
#include "formats/tensor_views.h"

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
      if (name == "lm_head.weight") found = find("model.embed_tokens.weight", rows, columns);
      if (name == "model.embed_tokens.weight") found = find("lm_head.weight", rows, columns);
    }
    if (!found) fail("{} has no tensor '{}'", path_.string(), name);
    if (found->rows != rows || found->columns != columns) {
      fail("{}: tensor '{}' is {} x {}, but the model's configuration implies {} x {}",
           (found->file != nullptr ? found->file->path() : path_).string(), name, found->rows,
           found->columns, rows, columns);
    }
    return *found;
  }

 protected:
  explicit FileCheckpoint(fs::path path) : path_(std::move(path)) {}

  /// Packed codes can be understood only with the shape that is expected of them.
  virtual std::optional<Tensor> find(const std::string& name, int64_t rows,
                                     int64_t columns) const = 0;

  fs::path path_;
  ModelConfig config_;
  std::vector<fs::path> files_;
};

class GgufCheckpoint final : public FileCheckpoint {
 public:
  explicit GgufCheckpoint(const fs::path& path)
      : FileCheckpoint(path), file_(path, GgufFile::Parts::all) {
    files_ = file_.paths();
    config_ = config_from_gguf(file_);
    if (file_.tensors().empty()) fail("{} holds a vocabulary but no weights", path.string());
    for (const GgufFile::TensorEntry& entry : file_.tensors()) {
      if (entry.name != kGgufRopeDivisors) add(entry);
    }
  }

 private:
  std::optional<Tensor> find(const std::string& name, int64_t /*rows*/,
                             int64_t /*columns*/) const override {
    const auto found = tensors_.find(name);
    return found != tensors_.end() ? std::optional(found->second) : std::nullopt;
  }

  void add(const GgufFile::TensorEntry& entry) {
    // Skipping a weight would silently compute another model.
    const std::optional<std::string> name = hf_tensor_name(entry.name);
    if (!name) {
      fail("{} has the tensor {}, which is no part of a supported {} model", path_.string(),
           quoted_name(entry.name), config_.architecture);
    }
    Tensor tensor = file_.tensor(entry);
    tensor.name = *name;
    if (config_.architecture == "llama") {
      if (name->ends_with(".q_proj.weight") || name->ends_with(".k_proj.weight")) {
        if (tensor.rows % config_.head_dim == 0) {
          tensor = select_rows(tensor, interleaved_rotary_order(tensor.rows, config_.head_dim));
        }
      } else if (name->ends_with(".q_proj.bias") || name->ends_with(".k_proj.bias")) {
        separate_rotary_halves(tensor);
      }
    }
    if (!tensors_.emplace(*name, std::move(tensor)).second) {
      fail("{} is damaged: tensor {} appears twice", path_.string(), quoted_name(entry.name));
    }
  }

  /// A bias is interleaved like its matrix's rows, but within its one row, so it is copied.
  void separate_rotary_halves(Tensor& bias) {
    if (is_quantized(bias.type) || bias.rows != 1 || bias.columns % config_.head_dim != 0) {
      fail("{}: tensor {} is not a bias of whole heads", path_.string(), quoted_name(bias.name));
    }
    Tensor column = bias;
    std::swap(column.rows, column.columns);
    column = select_rows(column, interleaved_rotary_order(column.rows, config_.head_dim));
    std::vector<std::byte>& copy = copies_.emplace_back();
    for (int64_t i = 0; i < column.rows; ++i) {
      const auto value = column.row(i);
      copy.insert(copy.end(), value.begin(), value.end());
    }
    bias.bytes = copy;
    bias.file = nullptr;
  }

  GgufFile file_;
  std::map<std::string, Tensor> tensors_;
  std::list<std::vector<std::byte>> copies_;
};

class SafetensorsCheckpoint final : public FileCheckpoint {
 public:
  explicit SafetensorsCheckpoint(const fs::path& folder) : FileCheckpoint(folder) {
    files_ = {find_config_json(folder)};
    config_ = read_hf_config(files_[0]);
    for (const auto& [name, method] : kQuantizationFiles) {
      if (fs::exists(folder / name)) files_.push_back(folder / name);
    }
    if (fs::exists(folder / kSafetensorsName)) {
      open_shard(std::string(kSafetensorsName));
    } else if (fs::exists(folder / kSafetensorsIndexName)) {
      files_.push_back(folder / kSafetensorsIndexName);
      weight_map_ = read_weight_map(files_.back());
      for (const auto& [tensor, shard] : weight_map_) open_shard(shard);
    } else if (fs::exists(folder / "pytorch_model.bin") ||
               fs::exists(folder / "pytorch_model.bin.index.json")) {
      fail(
          "{} has only PyTorch .bin weights, which are not supported; save the model as "
          "safetensors",
          folder.string());
    } else {
      fail("{} has no weights: neither {} nor {}", folder.string(), kSafetensorsName,
           kSafetensorsIndexName);
    }
    // config.json often misstates it.
    const auto sample = array("model.layers.0.mlp.up_proj.weight");
    if (sample && !config_.quantization) config_.weight_type = sample->floats().type;
  }

 private:
  void open_shard(const std::string& name) {
    if (shards_.contains(name)) return;
    files_.push_back(path_ / name);
    shards_.try_emplace(name, files_.back());
  }

  std::optional<Tensor> find(const std::string& name, int64_t rows,
                             int64_t columns) const override {
    // A module that the quantizer skipped has a plain weight, whatever rule made it do so.
    if (config_.quantization && rows > 1) {
      const auto arrays = [this](const std::string& part) { return array(part); };
      if (auto scaled = find_scaled_matrix(*config_.quantization, arrays, name, rows, columns)) {
        return scaled;
      }
    }
    const std::optional<StoredArray> found = array(name);
    return found ? std::optional(found->floats()) : std::nullopt;
  }

  std::optional<StoredArray> array(const std::string& name) const {
    if (shards_.contains(std::string(kSafetensorsName)) && weight_map_.empty()) {
      return shards_.begin()->second.array(name);
    }
    const auto listed = weight_map_.find(name);
    if (listed == weight_map_.end()) return std::nullopt;
    const SafetensorsFile& shard = shards_.at(listed->second);
    std::optional<StoredArray> found = shard.array(name);
    if (!found)
      fail("{} lacks tensor '{}', which the index puts there", shard.path().string(), name);
    return found;
  }

  std::map<std::string, std::string> weight_map_;  ///< Empty for a single file.
  std::map<std::string, SafetensorsFile> shards_;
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
