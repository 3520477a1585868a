#include "settings/sampling_flags.h"

#include "base/error.h"
#include "base/json.h"
#include "settings/names.h"

namespace tokenmill {
namespace {

constexpr std::string_view kGenerationGroup = "Generation (defaults: the model's own)";

void set_from_generation_config(Flags& flags, const std::string& text) {
  const Json config = parse_json(text, "the value");
  if (!config.is_object()) fail<UsageError>("expected a JSON object");
  for (const auto& [key, value] : config.items()) {
    Flag* flag = flags.find(key == "max_new_tokens" ? "max-tokens" : canonical_name(key));
    if (flag == nullptr || flag->group != kGenerationGroup || value.is_structured()) {
      fail<UsageError>("'{}' is not a sampling setting", leading_name(key));
    }
    if (value.is_null() || flag->given) continue;
    const std::string typed = dump_json(value);
    read_from(key, [&] { flag->set(typed); });
  }
}

}  // namespace

void add_sampling_flags(Flags& flags, SamplingOverrides& overrides) {
  const std::string outer = flags.group(kGenerationGroup);
  flags.add("temperature", overrides.temperature, "0 is greedy").range(0);
  flags.add("top-p", overrides.top_p, "Keep the likeliest tokens up to this total").range(1e-6, 1);
  flags.add("top-k", overrides.top_k, "Keep this many tokens; 0 keeps all").range(-1);
  flags.add("min-p", overrides.min_p, "Drop tokens under this share of the likeliest").range(0, 1);
  flags.add("presence-penalty", overrides.presence_penalty, "Lower the logits of tokens generated")
      .range(-2, 2);
  flags.add("frequency-penalty", overrides.frequency_penalty, "The same, for each occurrence")
      .range(-2, 2);
  flags.add("repetition-penalty", overrides.repetition_penalty, "Scale the logits of tokens seen")
      .range(1e-6);
  flags.add_token_count("max-tokens", overrides.max_tokens, "Most tokens in an answer");
  flags
      .add_custom("override-generation-config", "These settings as one JSON object, as in vLLM",
                  [&flags](const std::string& text) { set_from_generation_config(flags, text); })
      .value("JSON");
  flags.group(outer);
}

void add_template_kwargs_flag(Flags& flags, GenerationOptions& options) {
  const auto set = [&options](const std::string& text) {
    Json kwargs = parse_json(text, "the value");
    if (!kwargs.is_object()) {
      fail<UsageError>(R"(expected a JSON object, such as {{"enable_thinking": false}})");
    }
    options.chat_template_kwargs = std::make_shared<const Json>(std::move(kwargs));
  };
  const std::string outer = flags.group("Model");
  flags
      .add_custom("default-chat-template-kwargs",
                  "Variables for the chat template; a request's chat_template_kwargs win", set)
      .value("JSON");
  flags.group(outer);
}

}  // namespace tokenmill
