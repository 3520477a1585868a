#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "service/call.h"
#include "text/reply/plan.h"

namespace tokenmill {

/// A tool as the client knows it. The model sees every tool as a function with a flat name.
struct ToolName {
  std::string flat() const;

  std::string name;
  std::string space;    ///< Its namespace, if any.
  bool custom = false;  ///< It takes free text, which the model writes as the argument `input`.
};

/// The tool that the model means by `called`, which need not be among `tools`.
ToolName find_called_tool(const std::vector<ToolName>& tools, std::string_view called);

/// The arguments with which the model gives a custom tool this text.
std::string custom_tool_arguments(std::string_view input);

/// The text in those arguments, also if they are cut short or lack their wrapping.
std::string custom_tool_input(const std::string& arguments);

struct ToolChoice {
  enum class Mode : uint8_t { none, automatic, required };

  /// Reads "none", "auto" or "required", or throws a 400.
  static Mode mode_of(const Json& word);

  /// One call of this tool.
  static ToolChoice one(std::string name) {
    return {Mode::required, std::vector{std::move(name)}, false};
  }

  Mode mode = Mode::automatic;
  std::optional<std::vector<std::string>> allowed;  ///< Flat names. Default: all.
  bool parallel = true;
};

/// Gathers a request's tools for the template and for the reply's plan. Bad ones throw a 400.
class Toolbox {
 public:
  void add_function(ToolName name, std::string_view description, const Json& parameters,
                    bool strict);

  /// `grammar` is null, or has a `syntax` and a `definition`.
  void add_custom(ToolName name, std::string_view description, const Json& grammar);

  /// For a tool that the API's vendor would run.
  void leave_out(std::string_view type);

  /// Lets the reply call the tools.
  void offer(const ToolChoice& choice, ReplyPlan& plan, Omissions& omissions) const;

  const std::vector<ToolName>& names() const { return names_; }
  /// An array, in the form that templates read.
  const Json& definitions() const { return definitions_; }

 private:
  std::vector<ToolName> names_;
  std::vector<Tool> tools_;
  Json definitions_ = Json::array();
  std::vector<std::string> left_out_;
  bool has_lark_ = false;
};

}  // namespace tokenmill
