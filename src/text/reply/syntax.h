#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/tokenizer.h"

namespace tokenmill {

enum class CallForm : uint8_t {
  tagged_json,    ///< `<tool_call>{"name": ..., "arguments": {...}}</tool_call>`
  tagged_xml,     ///< `<tool_call><function=NAME><parameter=KEY>...`
  bare_json,      ///< `{"name": ..., "parameters": {...}}`, as all of the reply
  json_list,      ///< `[TOOL_CALLS][{"name": ..., "arguments": {...}}, ...]`
  name_and_json,  ///< `[TOOL_CALLS]NAME[ARGS]{...}`
};

/// How a model marks tool calls and reasoning in its replies.
struct ReplySyntax {
  static constexpr std::string_view kArgumentsMarker = "[ARGS]";
  static constexpr std::string_view kFunctionOpener = "<function=";
  static constexpr std::string_view kFunctionCloser = "</function>";

  /// Reads it from a chat template's source.
  static ReplySyntax of_template(std::string_view source);

  /// The special tokens among the markers. Text that is to be parsed must keep them.
  std::vector<TokenId> special_tokens(const Tokenizer& tokenizer) const;

  /// False if the template shows no form that is known. A grammar can still force `bare_json`.
  bool knows_calls = false;
  CallForm form = CallForm::bare_json;
  std::string_view call_opener;  ///< With `bare_json`, it may be left out.
  std::string_view call_closer;
  bool short_ids = false;  ///< The template wants a call's id to be nine letters or digits.

  std::string_view reasoning_opener;  ///< Empty for a model that does not reason.
  std::string_view reasoning_closer;
  std::string_view reasoning_gap;  ///< Between the closer and the answer.
};

}  // namespace tokenmill
