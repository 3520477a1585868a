#include "formats/json_fields.h"

#include <cmath>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "formats/damage.h"

namespace tokenmill {

JsonFields::JsonFields(std::shared_ptr<const Json> object, std::string source)
    : object_(std::move(object)), source_(std::move(source)) {
  if (!object_->is_object()) fail("{} must hold a JSON object", source_);
}

JsonFields JsonFields::read(const std::filesystem::path& path) {
  reject_placeholder(path, MappedFile(path).bytes());
  return {std::make_shared<const Json>(read_json_file(path)), path.string()};
}

JsonFields JsonFields::parse(std::string_view text, const std::string& source) {
  try {
    return {std::make_shared<const Json>(parse_json(text, source)), source};
  } catch (const UsageError& error) {
    throw Error(error.what());  // A damaged file is a failure, not a wrong call.
  }
}

JsonFields JsonFields::with_defaults(std::string_view defaults) const {
  Json merged = *object_;
  const Json usual = parse_json(defaults, "the defaults");
  for (const auto& [key, value] : usual.get_ref<const Json::object_t&>()) {
    if (!merged.contains(key)) merged[key] = value;
  }
  return {std::make_shared<const Json>(std::move(merged)), source_};
}

bool JsonFields::empty() const {
  return object_->empty();
}

const Json* JsonFields::find(std::string_view key) const {
  const auto found = object_->find(std::string(key));
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

std::vector<const Json*> JsonFields::elements(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_array()) return {value};
  std::vector<const Json*> found;
  for (const Json& element : *value) found.push_back(&element);
  return found;
}

void JsonFields::mistyped(const Json& value, std::string_view key,
                          std::string_view expected) const {
  fail("{}: {} must be {}, not {}", source_, quoted_name(key), expected,
       quoted_name(dump_json(value)));
}

std::string JsonFields::as_string(const Json& value, std::string_view key) const {
  if (!value.is_string()) mistyped(value, key, "a string");
  return value.get<std::string>();
}

int64_t JsonFields::as_integer(const Json& value, std::string_view key) const {
  // Some writers spell whole numbers as 8192.0. Below 2^53 a double holds every one exactly.
  const double number = value.is_number() ? value.get<double>() : NAN;
  if (number != std::trunc(number) || std::abs(number) >= 0x1p53) {
    mistyped(value, key, std::abs(number) >= 0x1p53 ? "an integer below 2^53" : "an integer");
  }
  return static_cast<int64_t>(number);
}

JsonFields JsonFields::as_object(const Json& value, std::string_view key) const {
  if (!value.is_object()) mistyped(value, key, "an object");
  return {{object_, &value}, source_};
}

std::optional<std::string> JsonFields::string(std::string_view key) const {
  const Json* value = find(key);
  return value != nullptr ? std::optional(as_string(*value, key)) : std::nullopt;
}

std::optional<int64_t> JsonFields::integer(std::string_view key) const {
  const Json* value = find(key);
  return value != nullptr ? std::optional(as_integer(*value, key)) : std::nullopt;
}

std::optional<double> JsonFields::number(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number()) mistyped(*value, key, "a number");
  return value->get<double>();
}

std::optional<bool> JsonFields::boolean(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) mistyped(*value, key, "true or false");
  return value->get<bool>();
}

std::optional<JsonFields> JsonFields::object(std::string_view key) const {
  const Json* value = find(key);
  return value != nullptr ? std::optional(as_object(*value, key)) : std::nullopt;
}

std::vector<std::string> JsonFields::strings(std::string_view key) const {
  std::vector<std::string> values;
  for (const Json* element : elements(key)) values.push_back(as_string(*element, key));
  return values;
}

std::vector<int64_t> JsonFields::integers(std::string_view key) const {
  std::vector<int64_t> values;
  for (const Json* element : elements(key)) values.push_back(as_integer(*element, key));
  return values;
}

std::optional<double> JsonFields::finite_element(std::string_view key, size_t index) const {
  const Json* list = find(key);
  if (list == nullptr || !list->is_array() || index >= list->size()) return std::nullopt;
  const Json& element = (*list)[index];
  return element.is_number() ? std::optional(element.get<double>()) : std::nullopt;
}

std::vector<double> JsonFields::numbers(std::string_view key) const {
  std::vector<double> values;
  for (const Json* element : elements(key)) {
    if (!element->is_number()) mistyped(*element, key, "a number");
    values.push_back(element->get<double>());
  }
  return values;
}

std::vector<JsonFields> JsonFields::objects(std::string_view key) const {
  std::vector<JsonFields> values;
  for (const Json* element : elements(key)) values.push_back(as_object(*element, key));
  return values;
}

std::vector<std::pair<std::string, std::string>> JsonFields::string_members() const {
  std::vector<std::pair<std::string, std::string>> members;
  for (const auto& [key, value] : object_->get_ref<const Json::object_t&>()) {
    if (!value.is_null()) members.emplace_back(key, as_string(value, key));
  }
  return members;
}

std::vector<std::pair<std::string, JsonFields>> JsonFields::object_members() const {
  std::vector<std::pair<std::string, JsonFields>> members;
  for (const auto& [key, value] : object_->get_ref<const Json::object_t&>()) {
    if (!value.is_null()) members.emplace_back(key, as_object(value, key));
  }
  return members;
}

}  // namespace tokenmill
