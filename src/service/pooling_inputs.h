#pragma once

#include <atomic>
#include <vector>

#include "engine/pooling/pooling_runtime.h"
#include "service/pooling.h"

namespace tokenmill {

/// Turns one request's texts into a model's inputs, as sentence-transformers does. Throws a 400 for
/// one that is too long, unless the request allows truncation.
class PoolingInputs {
 public:
  /// Special tokens typed into a template's messages stay text unless `trusted`.
  PoolingInputs(const PoolingRuntime& runtime, const PoolingOptions& options, bool trusted,
                const std::atomic<bool>& cancelled);

  void add(const EmbeddingRequest& request);
  /// A pair for each document. For an embedding model, the query and then each document.
  void add(const RerankRequest& request);

  int64_t tokens() const { return tokens_; }
  std::vector<PoolingInput> take() { return std::move(inputs_); }

 private:
  /// The request's field that an input came from.
  struct Place {
    const char* field;
    size_t index = 0;
    size_t count = 1;  ///< Of the field's entries.
  };

  /// The messages before an input's own, and how many tokens the template puts around that.
  struct Chat {
    std::vector<std::pair<const char*, std::string>> messages;
    const char* role;
    size_t head = 0;
    size_t tail = 0;
  };

  /// What the texts of a request have in common.
  struct Form {
    std::string prompt;
    bool adds_special = true;
    size_t most_text_tokens = 0;
    int unpooled = 0;
    std::optional<Chat> chat;
  };

  std::string prompt_for(TextRole role, const std::optional<std::string>& name) const;
  Form form_of(std::string prompt, bool adds_special, std::optional<int> most_text_tokens) const;
  void add_text(const Form& form, const std::string& text, Place place);
  void add_ids(std::span<const TokenId> ids, std::optional<bool> adds_special, Place place);
  void add_pairs(const RerankRequest& request, const std::string& prompt);
  void add_rendered_pairs(const RerankRequest& request, const std::string& prompt);

  std::vector<TokenId> encode(std::string_view text, size_t enough) const;
  std::vector<TokenId> render(const Chat& chat, const std::string& text) const;
  void measure(Chat& chat) const;
  void add_rendered(const Chat& chat, const std::string& text, size_t most_text_tokens,
                    Place place);

  void cut(std::vector<TokenId>& tokens, size_t most) const;
  /// For an input of `size` tokens, of which `fixed` cannot be cut.
  void check_length(size_t size, size_t fixed, Place place) const;
  void push(PoolingInput input, Place place);

  const PoolingRuntime& runtime_;
  const Tokenizer& tokenizer_;
  const bool trusted_;
  const bool truncates_;
  const size_t context_;
  const Truncation truncation_;
  const size_t worth_counting_;
  const EncodeLimits limits_;
  std::vector<PoolingInput> inputs_;
  int64_t tokens_ = 0;
};

}  // namespace tokenmill
