#pragma once

#include <array>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "formats/tensor.h"

namespace tokenmill {

inline constexpr std::string_view kSafetensorsName = "model.safetensors";
inline constexpr std::string_view kSafetensorsIndexName = "model.safetensors.index.json";
inline constexpr std::string_view kAdapterConfigName = "adapter_config.json";

/// A tensor of any type, with its last dimension as `columns` and all others as `rows`.
struct StoredArray {
  std::string name;
  std::string type;  ///< As the file spells it, such as "I32".
  int rank;
  int64_t rows;
  int64_t columns;
  std::span<const std::byte> bytes;
  const MappedFile* file;

  /// Fails unless the type is one of those `supported`.
  void require_type(std::initializer_list<std::string_view> supported) const;
  /// Fails unless the type is F32, F16 or BF16.
  Tensor floats() const;
};

/// A mapped safetensors file. Opening checks that every tensor lies within it.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return file_.path(); }

  std::vector<std::string> names() const;

  /// Empty if absent. Fails if its shape and size disagree.
  std::optional<StoredArray> array(const std::string& name) const;
  /// The same, for floating-point values.
  std::optional<Tensor> tensor(const std::string& name) const;

 private:
  struct Entry {
    std::string type;
    std::vector<int64_t> shape;
    std::span<const std::byte> bytes;
  };

  MappedFile file_;
  std::map<std::string, Entry> entries_;
};

/// The shard that holds each tensor, from an index file. Every shard is a plain file name.
std::map<std::string, std::string> read_weight_map(const std::filesystem::path& index);

/// Where older tools describe their quantization in place of config.json, and the method implied.
inline constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kQuantizationFiles = {
    {{"quantize_config.json", "gptq"},
     {"quant_config.json", "awq"},
     {"hf_quant_config.json", "modelopt"}}};

/// `path` itself if it is a file, else the config.json in that folder. Fails if there is none.
std::filesystem::path find_config_json(const std::filesystem::path& path);

}  // namespace tokenmill
