#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/runtime.h"
#include "service/options.h"
#include "service/prompt_images.h"
#include "service/request.h"

namespace tokenmill {

struct EncodedPrompt {
  std::vector<TokenId> tokens;
  std::vector<PlacedImage> images;
  std::string echo;  ///< The prompt's text, if the reply repeats it.
  SamplingParams sampling;
  std::shared_ptr<const Grammar> grammar;
};

/// A chat's tokens and images. Special tokens typed in it stay text unless the options say so.
EncodedPrompt encode_chat(const Runtime& runtime, const ChatInput& chat,
                          const GenerationOptions& options, const EncodeLimits& limits);

/// Throws UsageError if the text is too long for a reply, with the `held` bytes before it.
std::string decode_for_reply(const Tokenizer& tokenizer, std::span<const TokenId> tokens,
                             size_t held);

/// For tokenizing a request's text, of which `tokens` are worth counting.
EncodeLimits request_encode_limits(size_t tokens, int context, const std::atomic<bool>* cancelled);

/// Throws a 400 about the field `name` if a token is outside the model's vocabulary.
void check_token_ids(const Runtime& runtime, const std::vector<TokenId>& tokens,
                     std::string_view name);

/// The request's prompts, each checked against the context.
std::vector<EncodedPrompt> encode_prompts(Runtime& runtime, const CompletionRequest& request,
                                          const CompletionParams& params,
                                          const GenerationOptions& options,
                                          const std::atomic<bool>* cancelled = nullptr);

}  // namespace tokenmill
