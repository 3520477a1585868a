#include <array>

#include "api/openai/protocol.h"
#include "base/json.h"
#include "service/api_error.h"

namespace tokenmill {
namespace {

struct UnsupportedField {
  std::string_view name;
  std::string_view neutral = "[]";  ///< A JSON array of the values that ask for nothing.
};

constexpr auto kUnsupportedFields = std::to_array<UnsupportedField>({
    // OpenAI
    {"function_call", R"(["none", "auto"])"},
    {"functions", "[[]]"},
    {"suffix", R"([""])"},
    {"modalities", R"([["text"]])"},
    {"audio"},
    {"moderation"},
    {"reasoning_effort"},
    {"reasoning", "[{}]"},
    {"thinking"},
    {"verbosity", R"(["medium"])"},
    {"web_search_options"},
    // vLLM
    {"structural_tag"},
    {"guided_whitespace_pattern"},
    {"use_beam_search", "[false]"},
    {"length_penalty", "[1]"},
    {"allowed_token_ids"},
    {"bad_words", "[[]]"},
    {"logits_processors", "[[]]"},
    {"prompt_logprobs"},
    {"logprob_token_ids", "[[]]"},
    {"repetition_detection"},
    {"watermarking", "[false]"},
    {"return_prompt_text", "[false]"},
    {"prompt_embeds"},
    {"chat_template"},
    {"thinking_token_budget"},
    {"kv_transfer_params", "[{}]"},
    {"vllm_xargs", "[{}]"},
    // llama.cpp, SGLang and transformers
    {"grammar", R"([""])"},
    {"json_schema"},
    {"regex"},
    {"ebnf"},
    {"lora", "[[]]"},
    {"lora_path"},
    {"n_predict", "[-1]"},
    {"max_new_tokens"},
    {"num_beams", "[1]"},
    {"no_repeat_ngram_size", "[0]"},
    {"repeat_penalty", "[1]"},
    {"typical_p", "[1]"},
    {"tfs_z", "[1]"},
    {"top_a", "[0]"},
    {"top_n_sigma", "[-1, 0]"},
    {"mirostat", "[0]"},
    {"dry_multiplier", "[0]"},
    {"xtc_probability", "[0]"},
    {"dynatemp_range", "[0]"},
    {"n_probs", "[0]"},
    {"min_new_tokens", "[0]"},
    {"stop_regex"},
    {"custom_logit_processor"},
    {"do_sample", "[true]"},
    {"reasoning_budget", "[-1]"},
    {"thinking_budget"},
    // Anthropic, Ollama and OpenAI's Responses API
    {"stop_sequences", "[[]]"},
    {"system", R"([""])"},
    {"instructions", R"([""])"},
    {"format", R"([""])"},
    {"options", "[{}]"},
    {"max_output_tokens"},
});

void require_neutral(Fields& fields, const UnsupportedField& field) {
  const Json* value = fields.find(field.name);
  if (value == nullptr) return;
  const Json neutral = parse_json(field.neutral, field.name);
  if (std::find(neutral.begin(), neutral.end(), *value) != neutral.end()) return;
  if (neutral.empty()) refuse_field(field.name, "is not supported");
  refuse_field(field.name, fmt::format("is not supported, except as {}", dump_json(neutral[0])));
}

}  // namespace

void refuse_unsupported(Fields& fields, bool chat) {
  for (const UnsupportedField& field : kUnsupportedFields) require_neutral(fields, field);
  if (chat) {
    require_neutral(fields, {"echo", "[false]"});
    require_neutral(fields, {"add_special_tokens", "[false]"});
  } else {
    require_neutral(fields, {"top_logprobs", "[0]"});
    for (const std::string_view name : kThinkingSwitches) require_neutral(fields, {name});
  }
}

}  // namespace tokenmill
