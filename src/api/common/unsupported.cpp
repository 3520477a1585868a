#include "api/common/unsupported.h"

#include <array>

#include "base/json.h"

namespace tokenmill {
namespace {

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
    {"n", "[1]"},
    {"best_of", "[0, 1]"},
    {"echo", "[false]"},
    {"logprobs", "[false]"},
    {"top_logprobs", "[0]"},
    {"stop", R"([[], ""])"},
    {"max_tokens"},
    {"max_completion_tokens"},
    {"response_format", R"([{"type": "text"}])"},
    {"tools", "[[]]"},
    {"web_search_options"},
    // vLLM
    {"add_special_tokens", "[false]"},
    {"truncate_prompt_tokens"},
    {"continue_final_message", "[false]"},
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
    {"reasoning_budget_tokens", "[-1]"},
    {"thinking_budget_tokens", "[-1]"},
    {"thinking_budget"},
    {"enable_thinking"},
    // Anthropic, Ollama and OpenAI's Responses API
    {"stop_sequences", "[[]]"},
    {"system", R"([""])"},
    {"instructions", R"([""])"},
    {"format", R"([""])"},
    {"options", "[{}]"},
    {"think"},
    {"max_output_tokens"},
});

}  // namespace

void require_neutral(Fields& fields, const UnsupportedField& field) {
  const Json* value = fields.find_unread(field.name);
  if (value == nullptr) return;
  const Json neutral = parse_json(field.neutral, field.name);
  if (std::find(neutral.begin(), neutral.end(), *value) != neutral.end()) return;
  if (neutral.empty()) fields.refuse(field.name, "is not supported");
  fields.refuse(field.name, fmt::format("is not supported, except as {}", dump_json(neutral[0])));
}

void refuse_or_ignore_rest(Fields& fields, Omissions& omissions,
                           std::initializer_list<UnsupportedField> route) {
  for (const UnsupportedField& field : route) require_neutral(fields, field);
  for (const UnsupportedField& field : kUnsupportedFields) require_neutral(fields, field);
  for (std::string& name : fields.unread()) omissions.ignored_fields.push_back(std::move(name));
}

}  // namespace tokenmill
