#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json_fwd.h"

namespace tokenmill {

/// Typed access to a JSON object from a model's files. A getter's result is empty if the key is
/// absent or null; another type is an Error that names the file and the key.
class JsonFields {
 public:
  static JsonFields read(const std::filesystem::path& path);
  static JsonFields parse(std::string_view text, const std::string& source);

  /// Where the object came from, to start a message with.
  const std::string& source() const { return source_; }

  /// A copy with those members of the object `defaults` whose keys it lacks. A null stays null.
  JsonFields with_defaults(std::string_view defaults) const;

  bool empty() const;
  bool has(std::string_view key) const { return find(key) != nullptr; }

  std::optional<std::string> string(std::string_view key) const;
  std::optional<int64_t> integer(std::string_view key) const;
  std::optional<double> number(std::string_view key) const;
  std::optional<bool> boolean(std::string_view key) const;
  std::optional<JsonFields> object(std::string_view key) const;

  /// A single value counts as a list of one.
  std::vector<std::string> strings(std::string_view key) const;
  std::vector<int64_t> integers(std::string_view key) const;
  std::vector<double> numbers(std::string_view key) const;
  /// Empty unless that element is a finite number: writers spell infinity in several ways.
  std::optional<double> finite_element(std::string_view key, size_t index) const;
  std::vector<JsonFields> objects(std::string_view key) const;

  /// Every member that is not null, in linear time.
  std::vector<std::pair<std::string, std::string>> string_members() const;
  std::vector<std::pair<std::string, JsonFields>> object_members() const;

 private:
  JsonFields(std::shared_ptr<const Json> object, std::string source);

  const Json* find(std::string_view key) const;
  std::vector<const Json*> elements(std::string_view key) const;
  std::string as_string(const Json& value, std::string_view key) const;
  int64_t as_integer(const Json& value, std::string_view key) const;
  JsonFields as_object(const Json& value, std::string_view key) const;
  [[noreturn]] void mistyped(const Json& value, std::string_view key,
                             std::string_view expected) const;

  std::shared_ptr<const Json> object_;
  std::string source_;
};

}  // namespace tokenmill
