#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "text/reply/syntax.h"

namespace tokenmill {

/// What a chat template takes: it neither fails on it nor leaves it out of the prompt. With the
/// defaults, a conversation reaches the template as it came.
struct TemplateTraits {
  enum class NoContent : uint8_t { absent, null, empty };
  enum class CallIds : uint8_t {
    any,
    nine_characters,
    named,  ///< `functions.NAME:NUMBER`, which is all that shows the name.
  };

  /// Whether the source has this word in quotes.
  bool names(std::string_view word) const;

  std::string_view source;
  ReplySyntax syntax;

  /// The roles whose content may stay a list of parts. For others the parts are joined.
  std::set<std::string, std::less<>> roles_with_parts;
  bool string_content = true;
  bool reasoning_fields = true;  ///< Otherwise reasoning is a part of the content.
  std::set<std::string, std::less<>> refused_efforts;  ///< Never all of them.
  std::string_view thinking_switch;                    ///< The variable, if there is one.

  bool other_roles = true;
  bool system = true;
  bool several_systems = true;
  bool late_system = true;
  bool system_in_tool_loop = true;  ///< Otherwise it shows only if a user's message is last.
  bool no_user = true;
  bool assistant_first = true;
  bool repeated_user = true;
  bool repeated_assistant = true;
  bool empty_assistant = true;

  bool null_tools = true;
  bool tools = true;
  bool undescribed_tools = true;
  bool tools_without_parameters = true;
  bool any_default = true;  ///< Otherwise the default of a choice must be a string.

  bool calls = true;
  NoContent no_content = NoContent::absent;  ///< Beside calls.
  CallIds call_ids = CallIds::any;
  bool object_arguments = true;
  bool verbatim_arguments = false;  ///< Text is printed as it is, where an object's JSON would be.
  bool cut_arguments = true;
  bool parallel_calls = true;
  bool empty_beside_calls = true;
  bool text_beside_calls = true;
  bool reasoning_beside_text = true;  ///< Both, in a message with calls.

  bool results = true;
  bool unnamed_results = true;
  bool results_without_call = true;
  bool results_in_any_order = true;  ///< It prints their ids.
  bool user_after_result = true;
  bool images_in_results = true;
};

/// The prompt for a request under these traits, or nothing if the template fails.
using SampleRenderer =
    std::function<std::optional<std::string>(const Json&, const TemplateTraits&)>;

/// Finds the traits by rendering samples, for requests with tools or for those without. `source`
/// must outlive the result.
TemplateTraits probe_template(std::string_view source, bool with_tools,
                              const SampleRenderer& render);

}  // namespace tokenmill
