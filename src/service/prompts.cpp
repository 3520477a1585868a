#include "service/prompts.h"

#include <algorithm>

#include "base/json.h"
#include "engine/reasoning_budget.h"
#include "service/api_error.h"
#include "service/infill_prompt.h"
#include "text/chat_template.h"
#include "text/reply/reasoning_start.h"

namespace tokenmill {
namespace {

constexpr size_t kMaxDecodedBytes = size_t{32} << 20;

bool thinking_is_off(const ChatInput& chat) {
  return chat.thinking ? !*chat.thinking : chat.reasoning_effort == "none";
}

/// Renders a chat, with what it says of reasoning. Throws a 400 if it switches on what the model
/// does not have.
Prompt render_with_thinking(const ChatTemplate& chat_template, const ChatInput& chat) {
  if (!chat.thinking && !chat.reasoning_effort) return chat_template.render(*chat.variables);
  if (chat.thinking == true && !chat_template.switches_thinking() &&
      chat_template.syntax().reasoning_opener.empty()) {
    refuse_field(chat.thinking_field,
                 "cannot be honoured: this model's chat template has no enable_thinking switch");
  }
  Json variables = *chat.variables;
  if (chat.reasoning_effort) variables["reasoning_effort"] = *chat.reasoning_effort;
  Json& kwargs = variables["chat_template_kwargs"];
  if ((chat.thinking || thinking_is_off(chat)) && (kwargs.is_null() || kwargs.is_object())) {
    Json& given = kwargs["enable_thinking"];
    if (chat.thinking && given.is_boolean() && given.get<bool>() != *chat.thinking) {
      refuse_field(chat.thinking_field, "contradicts 'enable_thinking'");
    }
    given = !thinking_is_off(chat);
  }
  return chat_template.render(variables);
}

/// Null if the reply needs none. A model whose template has no switch is stopped by a budget of 0.
std::shared_ptr<const ReasoningBudget> reasoning_budget_for(const Runtime& runtime,
                                                            const ChatInput& chat,
                                                            const ReplyPlan& plan,
                                                            std::span<const TokenId> prompt) {
  const std::optional<int> tokens = thinking_is_off(chat) ? 0 : plan.reasoning_budget;
  if (!tokens) return nullptr;
  const Tokenizer& tokenizer = runtime.tokenizer();
  const ReplySyntax& syntax = runtime.chat_template()->syntax();
  const Reasoning start = reasoning_after(prompt, chat.continues_final_message, syntax, tokenizer);
  if (start == Reasoning::none) return nullptr;
  Prompt closing{fmt::format("{}{}", syntax.reasoning_closer, syntax.reasoning_gap)};
  // Or the next message could be reasoning again.
  if (syntax.form == CallForm::channels && plan.tools.empty()) {
    closing.text += ReplySyntax::kFinalHeader;
  }
  return std::make_shared<ReasoningBudget>(
      ReasoningBudget{*tokens, &tokenizer, start == Reasoning::open ? "" : syntax.reasoning_opener,
                      syntax.reasoning_closer, tokenizer.encode_prompt(closing)});
}

/// For an end that the model's files may not list.
void add_end_token(const Runtime& runtime, std::optional<TokenId> token, SamplingParams& sampling) {
  if (token && *token < runtime.model().config().vocab_size && !sampling.ignore_eos) {
    sampling.stop_token_ids.push_back(*token);
  }
}

void fit_to_chat(const Runtime& runtime, const ChatInput& chat, const ReplyPlan& plan,
                 EncodedPrompt& prompt) {
  if (runtime.chat_template() == nullptr) return;
  prompt.sampling.reasoning_budget = reasoning_budget_for(runtime, chat, plan, prompt.tokens);
  for (const std::string_view end : runtime.chat_template()->syntax().turn_ends) {
    const std::vector<TokenId> tokens = runtime.tokenizer().encode(end, {.add_special = false});
    if (tokens.size() == 1) add_end_token(runtime, tokens[0], prompt.sampling);
  }
}

/// True if tokens were dropped. A BOS that the tokenizer added stays, as models need it.
bool truncate_prompt(EncodedPrompt& prompt, const CompletionParams& params, int context,
                     bool added_bos) {
  if (!params.truncate_prompt_tokens) return false;
  int keep = *params.truncate_prompt_tokens;
  if (keep < 0) {
    // A limit that the context can never reach sets nothing aside.
    const int output = params.sampling.max_tokens.value_or(1);
    keep = std::max(1, context - (output < context ? output : 1));
  }
  const int size = static_cast<int>(prompt.tokens.size());
  if (size <= keep) return false;
  const int from_start =
      params.truncation_keeps_start ? keep : static_cast<int>(added_bos && keep > 1);
  erase_tokens(from_start, size - (keep - from_start), prompt.tokens, prompt.images);
  if (prompt.tokens.empty())
    refuse_field("truncate_prompt_tokens", "leaves only a part of an image");
  prompt.tokens.shrink_to_fit();
  return true;
}

[[noreturn]] void refuse_length(const CompletionParams& params, int context,
                                std::string_view requested) {
  throw ApiError(400,
                 fmt::format("This model's maximum context length is {} tokens. However, you "
                             "requested {}. Please shorten the prompt or the completion.",
                             context, requested),
                 {.param = params.chat ? "messages" : "prompt", .code = "context_length_exceeded"});
}

/// The output's limit: lowered to fit, but not below `min_tokens` or one token.
int fit_output(int64_t prompt_tokens, const CompletionParams& params, int context) {
  const int wanted = params.sampling.max_tokens.value_or(context);
  const int needed = std::max(std::min(wanted, 1), params.sampling.min_tokens);
  if (prompt_tokens + needed > context) {
    refuse_length(params, context,
                  fmt::format("{} tokens ({} in the prompt, {} in the completion)",
                              prompt_tokens + needed, prompt_tokens, needed));
  }
  return std::min(wanted, context - static_cast<int>(prompt_tokens));
}

/// Clients read the excess from the error, so a prompt that nearly fits is still counted whole.
size_t tokens_worth_counting(const CompletionParams& params, int context) {
  constexpr size_t kFewest = 8192;
  if (params.truncate_prompt_tokens) return std::numeric_limits<size_t>::max();
  return std::max(kFewest, size_t{2} * context);
}

}  // namespace

EncodedPrompt encode_chat(const Runtime& runtime, const ChatInput& chat,
                          const GenerationOptions& options, const EncodeLimits& limits) {
  require_vision(runtime, chat);
  if (runtime.chat_template() == nullptr) {
    fail<UsageError>("This model has no chat template. Use /v1/completions or --chat-template.");
  }
  Prompt prompt = render_with_thinking(*runtime.chat_template(), chat);
  if (options.special_tokens_in_messages) prompt.user_text.clear();
  EncodedPrompt encoded{runtime.tokenizer().encode_prompt(prompt, limits)};
  encoded.images =
      place_images(runtime, chat, prompt.images, options.media, limits, encoded.tokens);
  return encoded;
}

std::string decode_for_reply(const Tokenizer& tokenizer, std::span<const TokenId> tokens,
                             size_t held) {
  for (const TokenId token : tokens) held += tokenizer.token_bytes(token).size();
  if (held > kMaxDecodedBytes)
    fail<UsageError>("The tokens spell over {} MiB of text.", kMaxDecodedBytes >> 20);
  return tokenizer.decode(tokens, false);
}

EncodeLimits request_encode_limits(size_t tokens, int context, const std::atomic<bool>* cancelled) {
  constexpr size_t kWordCharacters = 4'000'000;
  // SentencePiece does not split at all, and a whole context of its text must pass.
  constexpr size_t kCharactersPerToken = 8;
  return {tokens, std::max(kWordCharacters, kCharactersPerToken * context), cancelled};
}

void check_token_ids(const Runtime& runtime, const std::vector<TokenId>& tokens,
                     std::string_view name) {
  const int size = runtime.model().config().vocab_size;
  for (const TokenId token : tokens) {
    if (token >= size) {
      refuse_field(name, fmt::format("has token {}, outside the vocabulary of {}", token, size));
    }
  }
}

std::vector<EncodedPrompt> encode_prompts(Runtime& runtime, const CompletionRequest& request,
                                          const CompletionParams& params,
                                          const GenerationOptions& options,
                                          const std::atomic<bool>* cancelled) {
  const Tokenizer& tokenizer = runtime.tokenizer();
  const int context = runtime.engine().max_model_len();
  const EncodeLimits limits =
      request_encode_limits(tokens_worth_counting(params, context), context, cancelled);
  std::vector<EncodedPrompt> prompts;
  size_t echoed = 0;
  const auto add = [&](EncodedPrompt prompt, const std::string* text) {
    if (prompt.tokens.empty()) refuse_field(params.chat ? "messages" : "prompt", "has no tokens");
    const bool added_bos =
        text != nullptr && params.add_special_tokens && prompt.tokens.front() == tokenizer.bos();
    if (truncate_prompt(prompt, params, context, added_bos)) text = nullptr;
    prompt.sampling = params.sampling;
    prompt.sampling.max_tokens = fit_output(std::ssize(prompt.tokens), params, context);
    if (params.echo) {
      prompt.echo = text != nullptr ? *text : decode_for_reply(tokenizer, prompt.tokens, echoed);
      echoed += prompt.echo.size();
    }
    prompts.push_back(std::move(prompt));
  };

  try {
    if (request.chat && request.chat->tokens && request.chat->images.empty()) {
      check_token_ids(runtime, *request.chat->tokens, "prompt_token_ids");
      add({*request.chat->tokens}, nullptr);
    } else if (request.chat) {
      EncodedPrompt prompt = encode_chat(runtime, *request.chat, options, limits);
      // Only a render says where the images are.
      if (request.chat->tokens && *request.chat->tokens != prompt.tokens) {
        refuse_field("prompt_token_ids", "must be the messages' own tokens if they have images");
      }
      add(std::move(prompt), nullptr);
    }
    if (request.chat) fit_to_chat(runtime, *request.chat, params.reply, prompts.back());
    for (const PromptInput& input : request.prompts) {
      if (const auto* text = std::get_if<std::string>(&input)) {
        add({tokenizer.encode(*text, {.add_special = params.add_special_tokens, .limits = limits})},
            text);
      } else if (const auto* gap = std::get_if<InfillInput>(&input)) {
        add({encode_infill(tokenizer, *gap, limits)}, nullptr);
        const InfillTokens markers = tokenizer.infill_tokens();
        for (const auto& end : {markers.padding, markers.repository, markers.file}) {
          add_end_token(runtime, end, prompts.back().sampling);
        }
      } else {
        const auto& tokens = std::get<std::vector<TokenId>>(input);
        check_token_ids(runtime, tokens, "prompt");
        add({tokens}, nullptr);
      }
    }
  } catch (const TooManyTokens&) {
    refuse_length(params, context,
                  fmt::format("at least {} tokens in the prompt", limits.tokens + 1));
  }
  return prompts;
}

}  // namespace tokenmill
