// What can be asked of the service, in no API's spelling.
#pragma once

#include <array>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/json_fwd.h"
#include "engine/request.h"
#include "engine/text_stream.h"
#include "text/reply/plan.h"

namespace tokenmill {

inline constexpr size_t kMaxStopStrings = 64;
inline constexpr size_t kMaxStopBytes = 1024;
/// Tokens and alternatives of a reply that is held whole.
inline constexpr size_t kMaxReplyEntries = 4'000'000;

/// Settings that replace a model's own sampling defaults.
struct SamplingOverrides {
  std::optional<float> temperature;
  std::optional<float> top_p;
  std::optional<int> top_k;
  std::optional<float> min_p;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::optional<float> repetition_penalty;
  std::optional<int> max_tokens;

  SamplingParams applied_to(SamplingParams defaults) const;
};

/// What a request may ask of a setting.
struct SamplingRange {
  std::string_view name;
  std::optional<float> SamplingOverrides::* member;
  float SamplingParams::* value;
  float least;
  float most;
};

inline constexpr auto kSamplingRanges = std::to_array<SamplingRange>({
    {"temperature", &SamplingOverrides::temperature, &SamplingParams::temperature, 0, 100},
    {"top_p", &SamplingOverrides::top_p, &SamplingParams::top_p, 0, 1},
    {"min_p", &SamplingOverrides::min_p, &SamplingParams::min_p, 0, 1},
    {"presence_penalty", &SamplingOverrides::presence_penalty, &SamplingParams::presence_penalty,
     -2, 2},
    {"frequency_penalty", &SamplingOverrides::frequency_penalty, &SamplingParams::frequency_penalty,
     -2, 2},
    {"repetition_penalty", &SamplingOverrides::repetition_penalty,
     &SamplingParams::repetition_penalty, 0, 100},
});

/// A gap to fill, for a model with fill-in-the-middle tokens.
struct InfillInput {
  struct File {
    std::string name;
    std::string text;

    bool operator==(const File&) const = default;
  };

  std::string prefix;
  std::string suffix;
  std::string middle;       ///< The start of the answer.
  std::vector<File> files;  ///< Context from elsewhere in the repository.

  bool operator==(const InfillInput&) const = default;
};

using PromptInput = std::variant<std::string, std::vector<TokenId>, InfillInput>;

/// A picture in a chat. Copies share its bytes.
struct ImageInput {
  /// A JPEG, PNG or WebP file, as it came. Null until `url` has been fetched.
  std::shared_ptr<const std::string> bytes;
  std::string url;
  std::string field;  ///< Names it in errors.
};

struct ChatInput {
  struct Message {
    std::string role;
    std::string content;
    std::vector<ImageInput> images;  ///< They come before the content.
  };

  static ChatInput of(const std::vector<Message>& messages);

  /// With those of the template's variables in `defaults` that this leaves open.
  ChatInput with_default_kwargs(const Json& defaults) const;

  /// `messages`, `tools` and the other variables, in the form that transformers gives a template.
  std::shared_ptr<const Json> variables;
  bool continues_final_message = false;
  std::optional<bool> thinking;
  std::string_view thinking_field;  ///< Names `thinking` in errors.
  std::optional<std::string> reasoning_effort;
  std::optional<std::vector<TokenId>> tokens;  ///< From Service::tokenize(), to spare a render.
  /// One for each part {"type": "image"} of the messages, in order. Prompt::images indexes it.
  std::vector<ImageInput> images;
};

/// What shapes an answer, beside its input.
struct CompletionParams {
  SamplingParams sampling;
  TextOptions text;
  bool add_special_tokens = true;
  std::optional<int> truncate_prompt_tokens;  ///< -1 keeps what fits.
  bool truncation_keeps_start = false;
  int n = 1;
  int priority = 0;
  std::string cache_salt;

  ReplyPlan reply;               ///< ReplyFormats::fit() adds what depends on the model.
  std::string constraint_field;  ///< The field that `reply.content` came from.
  bool splits_reasoning = true;  ///< Otherwise it stays in the content, with its markers.
  bool echo = false;             ///< The content starts with the prompt.
  bool reads_token_ids = false;  ///< The caller does, so no other vocabulary may answer.
  bool held_whole = false;       ///< By the caller, so that kMaxReplyEntries applies.

  // Set by params_for().
  bool chat = false;
  bool max_tokens_given = false;
};

/// Continues each of `prompts`, or takes the next turn of `chat`.
struct CompletionRequest {
  std::optional<std::string> model;  ///< Default: the first.
  std::vector<PromptInput> prompts;
  std::optional<ChatInput> chat;
  /// What these leave open comes from the model's defaults, and not from `params.sampling`.
  SamplingOverrides settings;
  std::optional<int> default_max_tokens;  ///< If the model has none either. Default: the context.
  bool unlimited_output = false;          ///< No default applies: only the context ends it.
  CompletionParams params;
};

/// The request's parameters for a model with these defaults. Throws a 400.
CompletionParams params_for(const CompletionRequest& request, const SamplingParams& defaults);

/// Throws a 400 about `field` if there are too many, or one is too long.
void check_stop_strings(const std::vector<std::string>& stops, std::string_view field);

/// Throws if a reply that is held whole may not have this many tokens and alternatives.
void check_reply_size(size_t entries);

}  // namespace tokenmill
