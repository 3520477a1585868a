#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "settings/names.h"
#include "settings/sources.h"

namespace tokenmill {
namespace {

constexpr size_t kMaxConfigBytes = 1 << 20;
// Aliases let a few lines stand for a huge or endless value.
constexpr int kMaxNestedValues = 1000;

Json yaml_scalar_to_json(const YAML::Node& node) {
  const std::string& text = node.Scalar();
  if (node.Tag() == "!") return text;  // Quoted.
  if (lowercase(text) == "true" || lowercase(text) == "false") return parse_switch(text);
  Json number = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  return number.is_number() ? number : Json(text);
}

Json yaml_to_json(const YAML::Node& node, int& values_left) {
  if (--values_left < 0) fail<UsageError>("holds more than {} values", kMaxNestedValues);
  if (node.IsScalar()) return yaml_scalar_to_json(node);
  Json result;
  if (node.IsSequence()) {
    result = Json::array();
    for (const auto& item : node) result.push_back(yaml_to_json(item, values_left));
  } else if (node.IsMap()) {
    result = Json::object();
    for (const auto& item : node) {
      result[item.first.Scalar()] = yaml_to_json(item.second, values_left);
    }
  }
  return result;
}

/// A value as it would be typed after its flag: nested ones become JSON.
std::string yaml_to_flag_value(const YAML::Node& node, const Flag& flag, int& values_left) {
  // As `{{ key }}` is, in a template that was not filled in.
  if (flag.is_secret && !node.IsScalar()) fail<UsageError>("must be text");
  return node.IsScalar() ? node.Scalar() : dump_json(yaml_to_json(node, values_left));
}

std::vector<std::string> yaml_to_flag_values(const YAML::Node& node, const Flag& flag) {
  int values_left = kMaxNestedValues;
  if (!node.IsSequence()) return {yaml_to_flag_value(node, flag, values_left)};
  if (flag.arity != Flag::Arity::many) fail<UsageError>("takes one value, not a list");
  std::vector<std::string> values;
  for (const auto& item : node) {
    if (item.IsNull()) fail<UsageError>("has an empty item");
    values.push_back(yaml_to_flag_value(item, flag, values_left));
  }
  return values;
}

/// The usual causes of a syntax error that cannot be seen in an editor.
std::string_view invisible_cause(const std::string& text) {
  if (text.find("\n\t") != std::string::npos) return " (indent with spaces, not tabs)";
  if (text.find("\xC2\xA0") != std::string::npos) return " (the file has no-break spaces)";
  return "";
}

/// Those that are not empty.
std::vector<YAML::Node> load_yaml_documents(const std::filesystem::path& path) {
  std::string text;
  std::vector<YAML::Node> documents;
  try {
    text = read_file(path, kMaxConfigBytes);
    // As a failed template leaves it, without the keys that it should have held.
    if (trimmed(text).empty() && is_regular_file(path)) fail("{}: is empty", path.string());
    // YAML allows lines to end in a carriage return alone; yaml-cpp does not.
    if (text.find('\n') == std::string::npos) std::replace(text.begin(), text.end(), '\r', '\n');
    for (const YAML::Node& document : YAML::LoadAll(text)) {
      if (!document.IsNull()) documents.push_back(document);
    }
  } catch (const YAML::Exception& error) {
    // After a colon, yaml-cpp quotes the file.
    fail<UsageError>("{}:{}: not valid YAML: {}{}", path.string(), error.mark.line + 1,
                     error.msg.substr(0, error.msg.find(':')), invisible_cause(text));
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
  return documents;
}

bool is_section_name(const std::string& name) {
  return name == "model" || name == "server" || name == "generation";
}

class ConfigReader {
 public:
  ConfigReader(Flags& flags, std::string file, const SharedKeys& shared)
      : flags_(flags), file_(std::move(file)), shared_(shared) {}

  Assignments read(const YAML::Node& root) {
    if (!root.IsMap()) fail<UsageError>("{}: expected lines of the form 'key: value'", file_);
    for (const auto& item : root) {
      const bool section = is_section_name(canonical_name(item.first.Scalar()));
      if (section && item.second.IsMap()) {
        for (const auto& inner : item.second) read_key(inner.first, inner.second);
      } else if (!section || !item.second.IsNull()) {
        read_key(item.first, item.second);
      }
    }
    return assignments_;
  }

 private:
  bool is_known(const std::string& name) {
    return flags_.find(name) != nullptr || shared_.own.contains(name) ||
           shared_.foreign.contains(name);
  }

  void read_key(const YAML::Node& key, const YAML::Node& value) {
    const std::string origin =
        fmt::format("{}:{}: {}", file_, key.Mark().line + 1, leading_name(key.Scalar()));
    std::string name = canonical_name(key.Scalar());
    const bool negated = !is_known(name) && name.starts_with("no-") && is_known(name.substr(3));
    if (negated) name.erase(0, 3);
    if (name == "config" || name == "help") fail<UsageError>("{}: not allowed in a file", origin);
    if (!is_known(name)) fail_on_unknown_key(name, origin);
    if (!seen_.insert(name).second) fail<UsageError>("{}: set twice", origin);

    const Flag* flag = flags_.find(name);
    const bool for_another_command =
        flag == nullptr || (flag->foreign && shared_.own.contains(name));
    if (for_another_command) return;
    if (negated && flag->arity != Flag::Arity::none) fail_on_unknown_key("no-" + name, origin);
    // `api-key: #x` is a comment to YAML, and must not leave a server open.
    const bool empty = value.IsNull() || (value.IsSequence() && value.size() == 0);
    if (empty && flag->is_secret) fail<UsageError>("{}: has no value", origin);
    if (value.IsNull()) return;
    auto values = read_from(origin, [&] { return yaml_to_flag_values(value, *flag); });
    if (negated) values = {negated_switch(values.front(), origin)};
    assignments_[name] = {origin, values};
  }

  [[noreturn]] void fail_on_unknown_key(const std::string& name, const std::string& origin) const {
    std::vector<std::string> names;
    for (const Flag& flag : flags_.all()) {
      if (!flag.foreign) names.push_back(flag.name);
    }
    names.insert(names.end(), shared_.own.begin(), shared_.own.end());
    names.insert(names.end(), shared_.foreign.begin(), shared_.foreign.end());
    fail<UsageError>("{}: unknown key{}", origin, suggestion(leading_name(name), names));
  }

  Flags& flags_;
  std::string file_;
  const SharedKeys& shared_;
  std::set<std::string> seen_;
  Assignments assignments_;
};

}  // namespace

Assignments read_config_file(Flags& flags, const std::filesystem::path& path,
                             const SharedKeys& shared) {
  const std::vector<YAML::Node> documents = load_yaml_documents(path);
  if (documents.empty()) return {};
  if (documents.size() > 1) fail<UsageError>("{}: holds several YAML documents", path.string());
  return ConfigReader(flags, path.string(), shared).read(documents.front());
}

}  // namespace tokenmill
