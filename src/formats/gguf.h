#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "formats/tensor.h"

namespace tokenmill {

/// Whether `path` is a file that is named or begins like a GGUF file.
bool is_gguf(const std::filesystem::path& path);

/// The names of all parts of the model that NAME-00001-of-0000N.gguf, or another of its parts,
/// belongs to. Any other name stands alone.
std::vector<std::string> gguf_part_names(const std::string& name);

/// A mapped GGUF file, version 2 or 3. Opening reads the header only, so a file without weights, or
/// with weights that cannot be loaded, still gives its metadata.
///
/// A getter's result is empty if the key is absent; it fails if the key has another type. Views
/// stay valid as long as the file.
class GgufFile {
 public:
  struct TensorEntry {
    std::string_view name;
    uint32_t type;    ///< GGUF's number for it.
    int64_t rows;     ///< The product of all dimensions but the innermost.
    int64_t columns;  ///< The innermost dimension, which GGUF lists first.
    uint64_t offset;  ///< From the start of the data section.
    int part = 0;     ///< Which file of a split model holds it.

    /// Fails, starting with `source`, if the type cannot be loaded.
    DType dtype(std::string_view source) const;
  };

  /// Whether to open the other files of a split model, whose first has all the metadata.
  enum class Parts : uint8_t { one, all };

  explicit GgufFile(std::filesystem::path path, Parts parts = Parts::one);
  /// The start of a file that is not written yet. `bytes` must outlive it.
  GgufFile(std::filesystem::path name, std::span<const std::byte> bytes);

  const std::filesystem::path& path() const { return path_; }
  /// Of all the parts that are open.
  std::vector<std::filesystem::path> paths() const;

  bool has(std::string_view key) const { return metadata_.contains(key); }
  /// The keys that start with `prefix`, sorted.
  std::vector<std::string_view> keys(std::string_view prefix = "") const;
  /// The number of elements of an array; 0 for anything else.
  size_t array_size(std::string_view key) const;

  std::optional<std::string_view> string(std::string_view key) const;
  std::optional<int64_t> integer(std::string_view key) const;  ///< Of any width.
  std::optional<double> number(std::string_view key) const;    ///< A float or an integer.
  std::optional<bool> boolean(std::string_view key) const;

  std::vector<std::string_view> strings(std::string_view key) const;
  std::vector<int64_t> integers(std::string_view key) const;
  std::vector<bool> booleans(std::string_view key) const;  ///< Or integers, where 0 is false.
  std::vector<float> floats(std::string_view key) const;

  /// A present key's type and value as the file stores them, for copying.
  std::span<const std::byte> stored_value(std::string_view key) const;

  const std::vector<TensorEntry>& tensors() const { return tensors_; }

  /// The entry's values. Fails if their type cannot be loaded or the file ends before they do.
  Tensor tensor(const TensorEntry& entry) const;

 private:
  class Reader;
  enum class Type : uint8_t;

  struct Value {
    Type type;  ///< For an array, its elements' type.
    bool is_array;
    size_t count;
    std::span<const std::byte> bytes;
  };

  /// Null if absent. Fails, saying what was `expected`, unless `accepts` holds for the type.
  const Value* find(std::string_view key, bool is_array, bool (*accepts)(Type),
                    std::string_view expected) const;

  void read_header();
  void open_later_parts();

  std::filesystem::path path_;
  std::unique_ptr<MappedFile> file_;
  std::span<const std::byte> bytes_;
  std::vector<std::unique_ptr<GgufFile>> later_parts_;
  std::map<std::string_view, Value> metadata_;
  std::vector<TensorEntry> tensors_;
  size_t data_start_ = 0;
};

}  // namespace tokenmill
