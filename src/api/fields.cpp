#include "api/fields.h"

#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "service/api_error.h"

namespace tokenmill {
namespace {

/// Some clients write every number with a decimal point.
std::optional<int> whole_number(const Json& value, int least, int most) {
  if (!value.is_number()) return std::nullopt;
  const auto number = value.get<double>();
  if (number < least || number > most || number != std::floor(number)) return std::nullopt;
  return static_cast<int>(number);
}

}  // namespace

Fields::Fields(const Json& object, std::string_view what) : object_(object) {
  if (!object.is_object()) fail<UsageError>("{} must be a JSON object", what);
}

Fields Fields::at(const Json& object, const std::string& path) {
  if (!object.is_object()) refuse_field(path, "must be an object");
  Fields fields(object, path);
  fields.prefix_ = path + '.';
  return fields;
}

std::string Fields::path_of(std::string_view name) const {
  return fmt::format("{}{}", prefix_, name);
}

void Fields::refuse(std::string_view name, std::string_view complaint) const {
  refuse_field(path_of(name), complaint);
}

const Json* Fields::find(std::string_view name) {
  for (const auto& [key, value] : object_.get_ref<const Json::object_t&>()) {
    if (key == name && !value.is_null()) return read_.emplace_back(&value);
  }
  return nullptr;
}

const Json* Fields::find_unread(std::string_view name) {
  const Json* value = find(name);
  return std::ranges::count(read_, value) == 1 ? value : nullptr;
}

std::optional<Fields> Fields::object(std::string_view name) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  return at(*value, path_of(name));
}

std::span<const Json> Fields::array(std::string_view name) {
  const Json* value = find(name);
  if (value == nullptr) return {};
  if (!value->is_array()) refuse(name, "must be an array");
  return value->get_ref<const Json::array_t&>();
}

std::optional<bool> Fields::flag(std::string_view name) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) refuse(name, "must be true or false");
  return value->get<bool>();
}

std::optional<std::string> Fields::text(std::string_view name) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) refuse(name, "must be a string");
  return value->get<std::string>();
}

std::string Fields::required_text(std::string_view name) {
  std::optional<std::string> given = text(name);
  if (!given) refuse(name, "is required");
  return std::move(*given);
}

std::optional<float> Fields::number(std::string_view name, float least, float most) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number() || value->get<double>() < least || value->get<double>() > most) {
    refuse(name, fmt::format("must be a number from {} to {}", least, most));
  }
  return value->get<float>();
}

std::optional<int> Fields::integer(std::string_view name, int least, int most) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  const std::optional<int> number = whole_number(*value, least, most);
  if (!number) refuse(name, fmt::format("must be an integer from {} to {}", least, most));
  return number;
}

std::optional<std::vector<TokenId>> Fields::tokens(std::string_view name) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  return read_token_ids(*value, name);
}

std::vector<std::string> Fields::unread() const {
  constexpr size_t kMostNames = 16;
  constexpr size_t kLongestName = 64;
  std::vector<std::string> names;
  for (const auto& [key, value] : object_.get_ref<const Json::object_t&>()) {
    if (names.size() == kMostNames) break;
    if (!value.is_null() && std::find(read_.begin(), read_.end(), &value) == read_.end()) {
      names.push_back(key.substr(0, kLongestName));
    }
  }
  return names;
}

std::vector<TokenId> read_token_ids(const Json& array, std::string_view name) {
  if (!array.is_array()) refuse_field(name, "must be an array of token ids");
  std::vector<TokenId> ids;
  ids.reserve(array.size());
  for (const Json& item : array) {
    const std::optional<int> id = whole_number(item, 0, std::numeric_limits<TokenId>::max());
    if (!id) refuse_field(name, "must hold token ids, which are integers from 0");
    ids.push_back(*id);
  }
  return ids;
}

}  // namespace tokenmill
