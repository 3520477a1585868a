#include "service/pooling.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "engine/pooling/pooling_head.h"
#include "service/pooling_inputs.h"
#include "service/service.h"

namespace tokenmill {
namespace {

constexpr size_t kBytesPerPoolingInput = 256;
constexpr size_t kBytesPerPoolingToken = sizeof(TokenId) + sizeof(uint8_t);
/// A float, and its digits in the reply.
constexpr size_t kBytesPerPooledValue = sizeof(float) + 16;

/// Turns the engine's outputs into the request's.
using Finisher = std::function<void(Pooled& pooled)>;

class PoolingStream final : public Stream<Pooled> {
 public:
  PoolingStream(Call& call, std::shared_ptr<ModelVersion> model,
                std::unique_ptr<Admission::Ticket> ticket, PoolingRuntime& runtime,
                PoolingRequest request, Finisher finish)
      : call_(call.shared_from_this()),
        model_(std::move(model)),
        ticket_(std::move(ticket)),
        finish_(std::move(finish)),
        width_(runtime.shape().width),
        job_(runtime.submit(std::move(request), call.wake)) {}

  PoolingStream(const PoolingStream&) = delete;
  PoolingStream& operator=(const PoolingStream&) = delete;

  ~PoolingStream() override {
    job_->cancel();
    if (!call_->completion->finish) end(FinishReason::cancelled);
  }

  bool poll(std::vector<Pooled>& out) override {
    const PoolingJob::Progress progress = job_->progress();
    if (!progress.error.empty()) {
      end(FinishReason::error);
      fail("the model failed: {}", progress.error);
    }
    if (progress.finished < std::ssize(job_->request.inputs)) return false;
    end(FinishReason::stop);
    finish_(out.emplace_back(Pooled{job_->take_outputs(), width_}));
    return true;
  }

 private:
  void end(FinishReason reason) {
    CompletionRecord& record = *call_->completion;
    record.finish = reason;
    record.scheduled = job_->progress().scheduled;
    if (reason == FinishReason::stop) model_->metrics.count_prompt(record.usage.prompt);
    for (const PoolingInput& input : job_->request.inputs) {
      model_->metrics.count_finish(reason, {call_->arrival, record.scheduled},
                                   std::ssize(input.tokens), 0);
    }
  }

  const std::shared_ptr<Call> call_;
  const std::shared_ptr<ModelVersion> model_;
  const std::unique_ptr<Admission::Ticket> ticket_;
  const Finisher finish_;
  const size_t width_;
  const std::shared_ptr<PoolingJob> job_;
};

/// `reply_bytes` are those that the reply repeats from the request.
template <typename TypedRequest>
StreamPtr<Pooled> start_pooling(Service& service, std::shared_ptr<ModelVersion> model,
                                PoolingRuntime& runtime, const TypedRequest& request, Call& call,
                                size_t reply_bytes, Finisher finish) {
  const GenerationOptions& generation = service.options.generation;
  const PoolingOptions& options = request.options;
  PoolingInputs inputs(runtime, options, generation.special_tokens_in_messages, call.cancelled);
  inputs.add(request);
  const int tenant_of_cache = generation.keys_share_prefixes ? 0 : call.tenant;
  const Sha256 salt = sha256(fmt::format("{} {}", tenant_of_cache, options.cache_salt));
  PoolingRequest asked{inputs.take(), static_cast<uint64_t>(call.tenant), options.priority,
                       std::string(salt.begin(), salt.end())};
  const size_t count = asked.inputs.size();
  const size_t bytes =
      reply_bytes + inputs.tokens() * kBytesPerPoolingToken +
      count * (kBytesPerPoolingInput + runtime.shape().width * kBytesPerPooledValue);
  // One place, since a large index would otherwise fill the queue against the same key's queries.
  auto ticket = service.admission.admit(
      {call.tenant, model->name(), 1, inputs.tokens(), bytes, call.deposit}, 0, steady_now());
  call.completion->usage.prompt = inputs.tokens();
  return std::make_unique<PoolingStream>(call, std::move(model), std::move(ticket), runtime,
                                         std::move(asked), std::move(finish));
}

void check_input_count(size_t count, std::string_view field) {
  if (count <= kMaxPoolingInputs) return;
  refuse_field(field, fmt::format("may have {} entries, not {}", kMaxPoolingInputs, count));
}

/// Keeps the first `width` values of each vector, and then scales it to length 1 if `normalizes`.
void shape_embeddings(Pooled& pooled, size_t width, bool normalizes) {
  const size_t count = pooled.size();
  for (size_t index = 0; index < count; ++index) {
    const std::span<float> kept(&pooled.values[index * width], width);
    if (index > 0 && width < pooled.width)
      std::ranges::copy(pooled.at(index).first(width), kept.begin());
    if (normalizes) normalize_length(kept);
  }
  pooled.values.resize(count * width);
  pooled.width = width;
}

int embedding_width(const PoolingRuntime& runtime) {
  const int whole = runtime.shape().width;
  return std::min(whole, runtime.config().dimensions.value_or(whole));
}

void score_by_cosine(Pooled& pooled, size_t width) {
  shape_embeddings(pooled, width, true);
  std::vector<float> scores;
  const std::span<const float> query = pooled.at(0);
  for (size_t index = 1; index < pooled.size(); ++index) {
    scores.push_back(
        std::inner_product(query.begin(), query.end(), pooled.at(index).begin(), 0.0F));
  }
  pooled = {std::move(scores)};
}

}  // namespace

StreamPtr<Pooled> start_embedding(Service& service, const EmbeddingRequest& request, Call& call) {
  service.address(call, request.options.model);
  std::shared_ptr<ModelVersion> model = service.find(call, request.options.model);
  auto& runtime = model->as<PoolingRuntime>(Task::embed);
  check_input_count(request.inputs.size(), "input");
  const int width = request.dimensions.value_or(embedding_width(runtime));
  if (width < 1 || width > runtime.shape().width) {
    refuse_field("dimensions",
                 fmt::format("must be from 1 to {} for this model", runtime.shape().width));
  }
  const bool normalizes = request.normalize.value_or(runtime.config().normalizes);
  return start_pooling(service, std::move(model), runtime, request, call, 0,
                       [=](Pooled& pooled) { shape_embeddings(pooled, width, normalizes); });
}

StreamPtr<Pooled> start_rerank(Service& service, const RerankRequest& request, Call& call) {
  service.address(call, request.options.model);
  std::shared_ptr<ModelVersion> model = service.find(call, request.options.model);
  const bool embeds = model->task() == Task::embed;
  auto& runtime = model->as<PoolingRuntime>(embeds ? Task::embed : Task::rerank);
  check_input_count(request.documents.size(), "documents");
  size_t text_bytes = 0;
  for (const std::string& document : request.documents) text_bytes += document.size();
  const HeadActivation activation =
      request.use_activation ? runtime.config().score_activation : HeadActivation::identity;
  const auto finish = [embeds, activation, width = embedding_width(runtime)](Pooled& pooled) {
    if (embeds) {
      score_by_cosine(pooled, width);
      return;
    }
    for (float& score : pooled.values) score = activated(activation, score);
  };
  return start_pooling(service, std::move(model), runtime, request, call, 2 * text_bytes, finish);
}

}  // namespace tokenmill
