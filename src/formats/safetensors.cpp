#include "formats/safetensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "formats/damage.h"
#include "formats/json_fields.h"

namespace tokenmill {
namespace {

constexpr uint64_t kMaxSafetensorsHeader = 100'000'000;  // The format's own limit.

/// The JSON text that follows the file's first eight bytes.
std::string_view safetensors_header(const MappedFile& file) {
  reject_placeholder(file.path(), file.bytes());
  const std::string_view contents = as_text(file.bytes());
  uint64_t size = 0;
  if (contents.size() <= sizeof size) fail_truncated(file.path(), contents.size(), sizeof size + 2);
  std::memcpy(&size, contents.data(), sizeof size);
  if (size > kMaxSafetensorsHeader || contents[sizeof size] != '{') {
    fail("{} is not a safetensors file", file.path().string());
  }
  if (sizeof size + size > contents.size()) {
    fail_truncated(file.path(), contents.size(), sizeof size + size);
  }
  return contents.substr(sizeof size, size);
}

/// 0 for a type that nothing here reads.
int64_t element_bytes(std::string_view type) {
  if (type == "I64") return 8;
  if (type == "F32" || type == "I32") return 4;
  if (type == "F16" || type == "BF16") return 2;
  return type == "I8" || type == "U8" || type == "F8_E4M3" ? 1 : 0;
}

}  // namespace

void StoredArray::require_type(std::initializer_list<std::string_view> supported) const {
  if (std::ranges::find(supported, type) != supported.end()) return;
  fail("{}: tensor {} has the type {}, which is not supported (supported: {})",
       file->path().string(), quoted_name(name), quoted_name(type), fmt::join(supported, ", "));
}

Tensor StoredArray::floats() const {
  require_type({"F32", "F16", "BF16"});
  const DType half = type == "F16" ? DType::f16 : DType::bf16;
  return {name, type == "F32" ? DType::f32 : half, rows, columns, bytes, file};
}

SafetensorsFile::SafetensorsFile(std::filesystem::path path) : file_(std::move(path)) {
  const std::string_view header = safetensors_header(file_);
  const size_t data_start = sizeof(uint64_t) + header.size();
  const std::string source = "the header of " + file_.path().string();
  for (const auto& [name, fields] : JsonFields::parse(header, source).object_members()) {
    if (name == "__metadata__") continue;
    const std::vector<int64_t> range = fields.integers("data_offsets");
    if (range.size() != 2 || range[0] < 0 || range[0] > range[1]) {
      fail("{} is damaged: tensor {} has bad data_offsets", file_.path().string(),
           quoted_name(name));
    }
    if (data_start + range[1] > file_.bytes().size()) {
      fail_truncated(file_.path(), file_.bytes().size(), data_start + range[1]);
    }
    entries_[name] = {.type = fields.string("dtype").value_or(""),
                      .shape = fields.integers("shape"),
                      .bytes = file_.bytes().subspan(data_start + range[0], range[1] - range[0])};
  }
}

std::vector<std::string> SafetensorsFile::names() const {
  std::vector<std::string> all;
  all.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) all.push_back(name);
  return all;
}

std::optional<StoredArray> SafetensorsFile::array(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return std::nullopt;
  const Entry& entry = found->second;
  StoredArray array{name,        entry.type, static_cast<int>(entry.shape.size()), 0, 0,
                    entry.bytes, &file_};
  const int64_t width = element_bytes(entry.type);
  if (width == 0) return array;
  // Dividing the size down, where multiplying the shape up could overflow.
  const int64_t values = std::ssize(entry.bytes) / width;
  int64_t left = values * width == std::ssize(entry.bytes) ? values : 0;
  for (const int64_t size : entry.shape) left = size > 0 && left % size == 0 ? left / size : 0;
  if (left != 1) {
    fail("{} is damaged: the shape of tensor {} does not match its {} bytes", path().string(),
         quoted_name(name), entry.bytes.size());
  }
  array.columns = entry.shape.empty() ? 1 : entry.shape.back();
  array.rows = values / array.columns;
  return array;
}

std::optional<Tensor> SafetensorsFile::tensor(const std::string& name) const {
  const std::optional<StoredArray> found = array(name);
  return found ? std::optional(found->floats()) : std::nullopt;
}

std::map<std::string, std::string> read_weight_map(const std::filesystem::path& index) {
  const auto fields = JsonFields::read(index).object("weight_map");
  if (!fields || fields->empty()) fail("{} has no weight_map", index.string());
  std::map<std::string, std::string> shards;
  for (auto& [tensor, shard] : fields->string_members()) {
    if (shard.empty() || shard[0] == '.' ||
        shard.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      fail("{}: the shard {} is not a file name in the same folder", index.string(),
           quoted_name(shard));
    }
    shards.emplace(std::move(tensor), std::move(shard));
  }
  return shards;
}

std::filesystem::path find_config_json(const std::filesystem::path& path) {
  if (!std::filesystem::is_directory(path)) {
    if (path.extension() == ".safetensors" || path.extension() == ".bin") {
      fail("{} holds weights only; name the folder that has it and config.json", path.string());
    }
    return path;
  }
  if (std::filesystem::exists(path / "config.json")) return path / "config.json";
  if (std::filesystem::exists(path / kAdapterConfigName)) {
    fail("{} is an adapter, not a model; serve its base with --lora-modules NAME=PATH",
         path.string());
  }
  for (const auto& entry : std::filesystem::directory_iterator(path)) {
    if (entry.path().extension() == ".gguf") {
      fail("{} has no config.json; for a GGUF model name the file itself, such as {}",
           path.string(), entry.path().string());
    }
  }
  fail("{} has no config.json, so it is not a model folder", path.string());
}

}  // namespace tokenmill
