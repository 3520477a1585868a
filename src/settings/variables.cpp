#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/error.h"
#include "settings/names.h"
#include "settings/sources.h"

namespace tokenmill {
namespace {

constexpr std::string_view kVariablePrefix = "TOKENMILL_";

/// Those of the kernels, the build and the tests.
constexpr auto kVariablesWithoutFlags = std::to_array<std::string_view>(
    {"ISA", "CUDA", "FUZZ", "PYTHON", "SANITIZE", "TESTS", "VERSION", "WERROR", "BIN",
     "CONFORMANCE_DIR", "REQUIRE_SERVICES", "SKIP_BARRIER"});

/// Kubernetes sets NAME_PORT to such an address for each service, and Docker for each link.
bool is_link_address(std::string_view name, std::string_view text) {
  return name.ends_with("_PORT") &&
         (text.starts_with("tcp://") || text.starts_with("udp://") || text.starts_with("sctp://"));
}

/// All that they set for a service or link whose name starts with tokenmill.
bool is_link_variable(std::string_view name, std::string_view text) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  return is_link_address(name, text) || name.ends_with("_SERVICE_HOST") || has("_SERVICE_PORT") ||
         (has("_PORT_") && (has("_TCP") || has("_UDP") || has("_SCTP"))) || has("_ENV_") ||
         (name.ends_with("_NAME") && text.starts_with('/'));
}

/// An empty one counts as not set, unless `even_empty`.
std::optional<std::string> variable_text(const std::string& name, bool even_empty) {
  const char* text = name.empty() ? nullptr : std::getenv(name.c_str());
  if (text == nullptr || (*text == '\0' && !even_empty) || is_link_address(name, text)) return {};
  return text;
}

}  // namespace

Assignments read_variables(const Flags& flags) {
  Assignments assignments;
  for (const Flag& flag : flags.all()) {
    if (flag.name == "help") continue;
    // To go on without these would leave a server open, so they are passed on to be refused.
    const bool holds_keys = flag.is_secret || flag.name == "config";
    const std::string own = variable_name(flag.name);
    const std::string opposite =
        flag.arity == Flag::Arity::none ? variable_name("no-" + flag.name) : "";
    if (const auto text = variable_text(own, holds_keys)) {
      // The commas of JSON are its own.
      const bool is_json = !flag.is_secret && (text->starts_with('{') || text->starts_with('['));
      const bool many = flag.arity == Flag::Arity::many && !text->empty() && !is_json;
      assignments[flag.name] = {own, many ? split_list(*text, ',') : std::vector{*text}};
    } else if (const auto negated = variable_text(opposite, false)) {
      assignments[flag.name] = {opposite, {negated_switch(*negated, opposite)}};
    } else if (const auto other = variable_text(flag.other_variable, holds_keys)) {
      assignments[flag.name] = {flag.other_variable, {*other}};
    }
  }
  return assignments;
}

void refuse_unknown_variables(const SharedKeys& keys) {
  std::vector<std::string> names(keys.own.begin(), keys.own.end());
  names.insert(names.end(), {"config", "log-level"});
  for (const std::string_view name : kVariablesWithoutFlags) names.push_back(canonical_name(name));
  names.insert(names.end(), keys.foreign.begin(), keys.foreign.end());
  std::set<std::string> known;
  for (const std::string& name : names)
    known.insert({variable_name(name), variable_name("no-" + name)});

  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view setting = *entry;
    const std::string name(setting.substr(0, setting.find('=')));
    const std::string_view text = setting.substr(std::min(name.size() + 1, setting.size()));
    if (!canonical_name(name).starts_with("tokenmill-") || known.contains(name)) continue;
    const std::string_view stem = std::string_view(name).substr(kVariablePrefix.size());
    // In small letters it is a script's own, unless it spells a setting.
    if (!name.starts_with(kVariablePrefix) && !known.contains(variable_name(stem))) continue;
    if (is_link_variable(name, text)) continue;
    const std::string* nearest = nearest_name(stem, names);
    fail<UsageError>("unknown variable {}{}", leading_name(name),
                     nearest == nullptr ? "" : "; did you mean " + variable_name(*nearest) + "?");
  }
}

}  // namespace tokenmill
