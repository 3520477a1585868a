#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "text/grammar/constraint.h"
#include "text/grammar/quota.h"
#include "text/grammar/schema/parameters.h"
#include "text/reply/syntax.h"
#include "text/reply/value_types.h"

namespace tokenmill {

struct Tool {
  std::string name;
  std::string parameters;  ///< A JSON schema.
  bool strict = false;     ///< The schema holds even if the model chooses to call.
  grammar::BareParameters bare;
  ValueTypes types;

  /// Sets `bare` and `types` from `parameters`.
  void read_types();
};

/// Where a reply starts.
enum class Reasoning : uint8_t { none, possible, open };

/// What a request lets a reply hold, and how the model writes that.
struct ReplyPlan {
  std::optional<Constraint> content;
  std::vector<Tool> tools;  ///< Those that may be called.
  bool must_call = false;
  bool restricts_tools = false;  ///< The prompt shows others too, which only a grammar rules out.
  bool parallel_calls = true;
  ReplySyntax syntax;
  Reasoning reasoning = Reasoning::none;
  std::optional<int> reasoning_budget;  ///< Tokens, after which the reasoning is closed.
  GrammarOwner owner;

  const Tool* find_tool(std::string_view name) const {
    for (const Tool& tool : tools) {
      if (tool.name == name) return &tool;
    }
    return nullptr;
  }

  bool enforces(const Tool& tool) const { return must_call || restricts_tools || tool.strict; }

  bool needs_parser() const { return !tools.empty() || reasoning != Reasoning::none; }
};

}  // namespace tokenmill
