// OpenAI's route for embeddings, and Cohere's and Jina's for reranking as vLLM serves them.
#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>

#include "api/common/base64_text.h"
#include "api/dialect.h"
#include "api/openai/reply_writer.h"
#include "api/pooling/protocol.h"
#include "base/json.h"
#include "service/service.h"

namespace tokenmill {
namespace {

/// A larger reply is written by a worker, since one thread serves all connections.
constexpr size_t kMostValuesWrittenAtOnce = 16'384;

class PooledWriter final : public Stream<std::string> {
 public:
  using Write = std::function<std::string(const Pooled& pooled)>;

  /// `is_large` says that the reply is, however few its values.
  PooledWriter(StreamPtr<Pooled> results, Call& call, bool is_large, Write write)
      : call_(call.shared_from_this()),
        results_(std::move(results)),
        is_large_(is_large),
        write_(std::move(write)) {}

  bool poll(std::vector<std::string>& out) override {
    if (!text_) {
      std::vector<Pooled> pooled;
      if (!results_->poll(pooled)) return false;
      const bool is_slow = is_large_ || pooled[0].values.size() > kMostValuesWrittenAtOnce;
      const Executor& queue = call_->patient_queue ? call_->patient_queue : call_->queue;
      auto make = [write = std::move(write_), pooled = std::move(pooled[0])] {
        return write(pooled);
      };
      text_.emplace(is_slow ? queue : nullptr, std::move(make), call_->wake);
    }
    if (text_->get() == nullptr) return false;
    results_.reset();  // The reply's holder counts its memory from here on.
    out.push_back(std::move(*text_->get()));
    return true;
  }

 private:
  const std::shared_ptr<Call> call_;
  StreamPtr<Pooled> results_;
  const bool is_large_;
  Write write_;
  std::optional<Deferred<std::string>> text_;
};

/// The shortest digits that read back as the same 32 bits.
void write_float(JsonWriter& json, float value) {
  std::array<char, 32> digits{};
  char* end = std::to_chars(digits.begin(), digits.end(), value).ptr;
  // Without a point, clients would read an integer.
  if (std::none_of(digits.data(), end, [](char c) { return c == '.' || c == 'e'; })) {
    end = std::copy_n(".0", 2, end);
  }
  json.raw({digits.data(), end});
}

void write_model_and_usage(JsonWriter& json, const CompletionRecord& record) {
  json.field("model", record.model).key("usage").begin_object();
  json.field("prompt_tokens", record.usage.prompt).field("total_tokens", record.usage.prompt);
  json.end_object();
}

void write_embeddings(JsonWriter& json, const Pooled& pooled, bool base64) {
  json.field("object", "list").key("data").begin_array();
  for (size_t index = 0; index < pooled.size(); ++index) {
    json.begin_object().field("object", "embedding").field("index", index).key("embedding");
    const std::span<const float> values = pooled.at(index);
    if (base64) {
      json.raw('"' + encode_base64(as_bytes(values)) + '"');
    } else {
      json.begin_array();
      for (const float value : values) write_float(json, value);
      json.end_array();
    }
    json.end_object();
  }
  json.end_array();
}

void write_ranking(JsonWriter& json, std::span<const float> scores, const ParsedRerank& parsed) {
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return scores[index]; });
  if (parsed.top_n > 0 && parsed.top_n < std::ssize(order)) order.resize(parsed.top_n);
  json.key("results").begin_array();
  for (const size_t index : order) {
    write_float(json.begin_object().field("index", index).key("relevance_score"), scores[index]);
    if (parsed.returns_documents) {
      json.key("document").begin_object().field("text", parsed.request.documents[index]);
      json.end_object();
    }
    json.end_object();
  }
  json.end_array();
}

ApiReply answer_embeddings(Service& service, const ApiRequest& request, Call& call) {
  const Json body = request.json();
  Fields fields(body, "The request");
  service.address(call, fields.text("model"));
  const ParsedEmbedding parsed = parse_embedding(fields, call.omissions);
  StreamPtr<Pooled> results = start_embedding(service, parsed.request, call);
  auto write = [base64 = parsed.base64, record = *call.completion](const Pooled& pooled) {
    return json_object([&](JsonWriter& json) {
      write_embeddings(json, pooled, base64);
      write_model_and_usage(json, record);
    });
  };
  return {std::make_unique<PooledWriter>(std::move(results), call, false, std::move(write))};
}

ApiReply answer_rerank(Service& service, const ApiRequest& request, Call& call) {
  const Json body = request.json();
  Fields fields(body, "The request");
  service.address(call, fields.text("model"));
  ParsedRerank parsed = parse_rerank(fields, call.omissions);
  StreamPtr<Pooled> results = start_rerank(service, parsed.request, call);
  // Without a patient queue, the request was a large one.
  const bool is_large = parsed.returns_documents && !call.patient_queue;
  auto write = [parsed = std::move(parsed), record = *call.completion,
                id = "rerank-" + call.id](const Pooled& pooled) {
    return json_object([&](JsonWriter& json) {
      write_ranking(json.field("id", id), pooled.values, parsed);
      write_model_and_usage(json, record);
    });
  };
  return {std::make_unique<PooledWriter>(std::move(results), call, is_large, std::move(write))};
}

constexpr auto kPoolingRoutes = std::to_array<Route>({
    {"POST", "/v1/embeddings", Guard::api, Lane::metered, answer_embeddings},
    {"POST", "/v1/rerank", Guard::api, Lane::metered, answer_rerank},
    {"POST", "/v2/rerank", Guard::api, Lane::metered, answer_rerank},
});

}  // namespace

const Dialect kPoolingDialect = {kPoolingRoutes, write_openai_error};

}  // namespace tokenmill
