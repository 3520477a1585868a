// Embeddings and reranking, in no API's spelling.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/token.h"
#include "service/call.h"

namespace tokenmill {

class Service;

// Of one request.
inline constexpr size_t kMaxPoolingInputs = 16'384;
inline constexpr int64_t kMaxPoolingTokens = 8'000'000;

struct PoolingOptions {
  std::optional<std::string> model;  ///< Default: the first.
  std::optional<int>
      truncate_prompt_tokens;  ///< -1 keeps what fits. Default: refuse what does not.
  bool truncation_keeps_end = false;
  int priority = 0;
  std::string cache_salt;
};

/// What a text is to a search, which chooses among a model's prompts.
enum class TextRole : uint8_t { unknown, query, document };

struct EmbeddingRequest {
  PoolingOptions options;
  std::vector<std::variant<std::string, std::vector<TokenId>>> inputs;
  TextRole role = TextRole::unknown;
  std::optional<std::string> prompt_name;  ///< Outweighs `role`.
  /// Default: text gets the model's special tokens, and ids must have them already.
  std::optional<bool> add_special_tokens;
  std::optional<int> dimensions;
  std::optional<bool> normalize;  ///< Default: as the model's modules say.
};

struct RerankRequest {
  PoolingOptions options;
  std::string query;
  std::vector<std::string> documents;
  std::optional<std::string> instruction;  ///< Takes the place of the model's prompt.
  std::optional<int> max_document_tokens;
  bool use_activation = true;
};

/// An embedding for each input, or a score for each document, in the request's order.
struct Pooled {
  size_t size() const { return values.size() / width; }
  std::span<const float> at(size_t index) const { return {&values[index * width], width}; }

  std::vector<float> values;
  size_t width = 1;
};

// Both tokenize and start a request, or throw. The stream has one item, and holds the request's
// share of memory, with room for a reply in text. `call` is owned by a shared_ptr.
StreamPtr<Pooled> start_embedding(Service& service, const EmbeddingRequest& request, Call& call);
/// An embedding model scores by the cosine.
StreamPtr<Pooled> start_rerank(Service& service, const RerankRequest& request, Call& call);

}  // namespace tokenmill
