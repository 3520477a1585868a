#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/output_file.h"
#include "formats/dtype.h"

namespace tokenmill {

inline constexpr size_t kGgufAlignment = 32;

/// The keys of a GGUF file. Setting one again replaces it.
class GgufMetadata {
 public:
  void set_integer(const std::string& key, uint32_t number);
  void set_number(const std::string& key, double number);
  void set_boolean(const std::string& key, bool flag);
  void set_string(const std::string& key, std::string_view text);
  void set_integers(const std::string& key, std::span<const int32_t> numbers);
  void set_numbers(const std::string& key, std::span<const float> numbers);
  void set_strings(const std::string& key, std::span<const std::string> texts);
  /// A type and a value, as another file stores them.
  void set_stored(const std::string& key, std::span<const std::byte> stored);

  const std::map<std::string, std::string>& entries() const { return entries_; }

 private:
  std::map<std::string, std::string> entries_;
};

struct GgufTensor {
  std::string name;
  DType type;
  std::vector<int64_t> shape;  ///< The outermost dimension first.

  int64_t values() const;
  size_t bytes() const { return storage_bytes(type, values()); }
};

/// All that comes before the first tensor's values.
std::string gguf_header(const GgufMetadata& metadata, std::span<const GgufTensor> tensors);

/// Streams a GGUF file, which appears under its name only once it is whole.
class GgufWriter {
 public:
  explicit GgufWriter(const std::filesystem::path& path) : file_(path) {}

  void start(const GgufMetadata& metadata, std::vector<GgufTensor> tensors);

  /// The next bytes of a tensor. Tensors come in the order that start() was given.
  void write(std::string_view name, std::span<const std::byte> bytes);

  /// Returns the file's size.
  size_t commit();

 private:
  void pad();

  OutputFile file_;
  std::vector<GgufTensor> tensors_;
  size_t size_ = 0;
  size_t current_ = 0;
  size_t written_of_current_ = 0;
};

}  // namespace tokenmill
