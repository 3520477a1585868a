#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/tokenizer.h"

namespace tokenmill {

enum class CallForm : uint8_t {
  tagged_json,       ///< `<tool_call>{"name": ..., "arguments": {...}}</tool_call>`
  tagged_xml,        ///< `<tool_call><function=NAME><parameter=KEY>...`
  tagged_pairs,      ///< `<tool_call>NAME<arg_key>KEY</arg_key><arg_value>...`
  bare_json,         ///< `{"name": ..., "parameters": {...}}`, as all of the reply
  json_list,         ///< `[TOOL_CALLS][{"name": ..., "arguments": {...}}, ...]`
  name_and_json,     ///< `[TOOL_CALLS]NAME[ARGS]{...}`
  name_and_literal,  ///< `<|tool_call>call:NAME{KEY:<|"|>TEXT<|"|>}<tool_call|>`
  python_list,       ///< `<|tool_call_start|>[NAME(KEY="TEXT")]<|tool_call_end|>`
  channels,          ///< `<|channel|>commentary to=functions.NAME<|message|>{...}`
};

/// The text around a reply's calls, exactly as the model was trained to write it.
struct CallSpelling {
  std::string_view before_name;
  std::string_view after_name;
  std::string_view after_arguments;
  std::string_view separator;
  std::string_view start;  ///< Before the first call.
  std::string_view end;
  bool numbered = false;  ///< A colon and the call's number follow its name.
};

using Markers = std::vector<std::string_view>;

/// How a model marks tool calls and reasoning in its replies.
struct ReplySyntax {
  static constexpr std::string_view kFunctionOpener = "<function=";
  static constexpr std::string_view kFunctionCloser = "</function>";
  static constexpr std::string_view kStringMarker = "<|\"|>";
  static constexpr std::string_view kMessageMarker = "<|message|>";
  static constexpr std::string_view kFinalHeader = "<|channel|>final<|message|>";

  /// Reads it from a chat template's source.
  static ReplySyntax of_template(std::string_view source);

  /// Whether a token with this text is a marker, or the start of one.
  bool is_marker(std::string_view text) const;

  /// The special tokens among the markers. Text that is to be parsed must keep them.
  std::vector<TokenId> special_tokens(const Tokenizer& tokenizer) const;

  /// False if the model is not told how to write a call. A grammar can still force `bare_json`.
  bool knows_calls = false;
  CallForm form = CallForm::bare_json;
  CallSpelling spelling = {R"({"name": ")", R"(", "parameters": )", "}", "\n"};
  Markers call_openers;    ///< Each starts calls. With `bare_json`, it may be left out.
  Markers call_closers;    ///< Dropped after a call.
  Markers inner_markers;   ///< The others that calls hold.
  Markers turn_ends;       ///< Tokens that end a reply, though a model's files may not list them.
  bool short_ids = false;  ///< The template wants a call's id to be nine letters or digits.

  std::string_view reasoning_lead;    ///< May come before the opener.
  std::string_view reasoning_opener;  ///< Empty for a model that does not reason.
  std::string_view reasoning_closer;
  std::string_view reasoning_gap;  ///< Between the closer and the answer.
  Markers answer_tags;             ///< Dropped from an answer that follows reasoning.
};

}  // namespace tokenmill
