// OpenAI's route for embeddings, and Cohere's and Jina's for reranking as vLLM serves them.
#include <algorithm>
#include <array>
#include <numeric>

#include "api/common/base64_text.h"
#include "api/dialect.h"
#include "api/openai/reply_writer.h"
#include "api/pooling/pooled_writer.h"
#include "api/pooling/protocol.h"
#include "base/json.h"
#include "service/service.h"

namespace tokenmill {
namespace {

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
      write_floats(json, values);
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
  return {write_pooled(std::move(results), call, false, std::move(write))};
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
  return {write_pooled(std::move(results), call, is_large, std::move(write))};
}

constexpr auto kPoolingRoutes = std::to_array<Route>({
    {"POST", "/v1/embeddings", Guard::api, Lane::metered, answer_embeddings},
    {"POST", "/v1/rerank", Guard::api, Lane::metered, answer_rerank},
    {"POST", "/v2/rerank", Guard::api, Lane::metered, answer_rerank},
});

}  // namespace

const Dialect kPoolingDialect = {kPoolingRoutes, write_openai_error};

}  // namespace tokenmill
