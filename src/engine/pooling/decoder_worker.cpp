// A decoder embeds or scores its last token. Inputs are prefilled as prompts are, so a long one
// goes in chunks, and a reranker computes its instruction and query once for all documents.
#include <algorithm>
#include <list>

#include "base/error.h"
#include "base/log.h"
#include "engine/loop.h"
#include "engine/memory_governor.h"
#include "engine/pooling/pooling_head.h"
#include "engine/pooling/pooling_worker.h"
#include "engine/sizing.h"
#include "formats/config_rules.h"
#include "formats/tensor_views.h"
#include "model/checkpoint/checkpoint.h"
#include "scheduler/scheduler.h"
#include "text/tokenizer.h"

namespace tokenmill {
namespace {

ScoreTokens yes_and_no(const Tokenizer& tokenizer) {
  const auto token = [&](const char* word) {
    const std::vector<TokenId> tokens = tokenizer.encode(word, {.add_special = false});
    if (tokens.size() != 1) fail("the reranker's vocabulary has no token '{}'", word);
    return tokens[0];
  };
  return {token("yes"), token("no")};
}

/// A difference of two logits is one product with a difference of two rows, so the rest of the
/// vocabulary is never computed.
std::vector<float> score_weights(const PoolingWorker::Source& source) {
  const PoolingConfig& config = source.config;
  const std::unique_ptr<Checkpoint> checkpoint = open_weights(source.path, source.options.loading);
  const ModelConfig& model = checkpoint->config();
  if (config.labels > 2) fail_unsupported(source.path.string(), "more than two labels");
  ScoreTokens rows = config.labels == 2 ? ScoreTokens{1, 0} : ScoreTokens{0};
  if (config.labels == 0) {
    rows = config.score_tokens ? *config.score_tokens : yes_and_no(source.tokenizer);
  }
  const Tensor head =
      config.labels > 0 ? checkpoint->tensor("score.weight", config.labels, model.hidden_size)
                        : checkpoint->tensor("lm_head.weight", model.vocab_size, model.hidden_size);
  const auto row = [&](TokenId token) {
    if (token < 0 || token >= head.rows) fail("the reranker has no token {} to score by", token);
    return tensor_values(slice_rows(head, token, 1));
  };
  std::vector<float> weights = row(rows.yes);
  if (rows.no) std::ranges::transform(weights, row(*rows.no), weights.begin(), std::minus());
  for (float& weight : weights) weight *= model.logit_scale;
  return weights;
}

PoolingHead decoder_head(const PoolingWorker::Source& source, const ModelConfig& model) {
  PoolingHead head(source.config.modules, model.hidden_size);
  if (!source.config.modes.empty()) return head;
  if (model.logit_softcap != 0) fail_unsupported(source.path.string(), "capped logits as scores");
  head.add_score(score_weights(source));
  return head;
}

ModelLimits reserve_decoder(Model& model, const PoolingWorker::Source& source) {
  EngineOptions options = source.options.engine;
  if (options.max_model_len) {
    options.max_model_len = source.context_within(model.config().max_positions);
  }
  Sizing sizing = size_engine(model, options, model.free_bytes());
  const int context = source.context_within(model.config().max_positions);
  if (sizing.limits.context < context && !sizing.notice.empty()) log_warning("{}", sizing.notice);
  sizing.limits.context = std::min(sizing.limits.context, context);
  model.reserve(sizing.limits);
  return sizing.limits;
}

class DecoderWorker final : public PoolingWorker {
 public:
  explicit DecoderWorker(const Source& source)
      : model_(load_model(source.path, source.options.loading, source.pool)),
        head_(decoder_head(source, model_->config())),
        limits_(reserve_decoder(*model_, source)),
        // Texts to embed share too little to be worth a cache's memory.
        scheduler_({.kv_blocks = limits_.kv_blocks,
                    .max_sequences = limits_.sequences,
                    .max_rows = limits_.rows,
                    .context = limits_.context,
                    .prefix_caching = source.options.engine.prefix_caching && source.config.reranks,
                    .hash_seed = fresh_seed(),
                    .layout = model_->cache_layout()}),
        governor_(source.options.engine, *model_, scheduler_.cache(), nullptr, nullptr) {}

  Shape shape() const override {
    const ModelConfig& model = model_->config();
    return {limits_.context, model.vocab_size, head_.width(), model_->weight_bytes(),
            model.architecture};
  }

  EngineStats stats() const override {
    EngineStats stats{scheduler_.stats(), limits_.kv_blocks,
                      pool_tokens(model_->cache_layout(), limits_)};
    for (const Entry& entry : entries_) {
      stats.waiting += static_cast<int>(entry.job->request.inputs.size()) - entry.next;
    }
    return stats;
  }

  void add(std::shared_ptr<PoolingJob> job) override {
    const auto salt = std::make_shared<const std::string>(job->request.cache_salt);
    entries_.push_back({std::move(job), salt});
  }

  bool plan() override {
    entries_.remove_if([this](Entry& entry) {
      const bool is_over = entry.job->is_over();
      entry.started.remove_if([&](Started& input) {
        if (!is_over && input.is_scheduled && input.remaining() > 0) return false;
        if (input.is_scheduled) scheduler_.remove(input);
        return true;
      });
      return is_over;
    });
    if (entries_.empty()) return false;
    for (Entry& entry : entries_) start_inputs(entry);
    governor_.before_step();
    scheduler_.admit();
    step_ = &scheduler_.plan(limits_.rows);
    return true;
  }

  void compute() override {
    if (step_->sequences.empty()) return;
    const auto is_unwanted = [](Sequence* sequence) { return started(sequence).job->is_over(); };
    try {
      if (!governor_.wait_for_memory(
              [&] { return std::ranges::all_of(step_->sequences, is_unwanted); })) {
        fail("{}", MemoryGovernor::kNoMemory);
      }
      for (Sequence* sequence : step_->sequences) started(sequence).job->mark_scheduled();
      model_->forward(step_->batch);
      deliver();
      scheduler_.commit();
    } catch (const std::exception& error) {
      for (Sequence* sequence : step_->sequences) {
        started(sequence).is_scheduled = false;
        started(sequence).job->fail(error.what());
      }
      scheduler_.abandon();
    }
  }

  std::optional<Instant> while_idle() override { return governor_.while_idle(); }

 private:
  struct Started : Sequence {
    PoolingJob* job = nullptr;
    int index = 0;
    bool is_scheduled = true;
  };

  struct Entry {
    std::shared_ptr<PoolingJob> job;
    CacheSalt salt;
    int next = 0;
    std::list<Started> started;
  };

  static Started& started(Sequence* sequence) { return static_cast<Started&>(*sequence); }

  /// Enough to fill a step after prefix hits, and no more, so that a later request finds a place.
  void start_inputs(Entry& entry) {
    const PoolingRequest& request = entry.job->request;
    int rows = 0;
    for (const Started& input : entry.started) rows += input.remaining();
    for (; entry.next < std::ssize(request.inputs) && rows < 3 * limits_.rows; ++entry.next) {
      Started& input = entry.started.emplace_back();
      input.tokens = request.inputs[entry.next].tokens;
      input.next_logit = input.known() - 1;
      input.priority = request.priority;
      input.tenant = request.tenant;
      input.cache_salt = entry.salt;
      input.job = entry.job.get();
      input.index = entry.next;
      scheduler_.add(input, input.known());
      rows += input.known();
    }
  }

  void deliver() {
    const int hidden = model_->config().hidden_size;
    const int total = static_cast<int>(step_->logit_sequences.size());
    for (int first = 0; first < total; first += kMaxLogitRows) {
      const int count = std::min(total - first, kMaxLogitRows);
      const std::span<const float> rows = model_->hidden_rows(first, count);
      if (rows.empty()) fail("this model gives no hidden rows");
      for (int i = 0; i < count; ++i) {
        const Started& input = started(step_->logit_sequences[first + i]);
        const std::span<const float> row = rows.subspan(i * hidden, hidden);
        input.job->finish(input.index, head_.apply({row.begin(), row.end()}));
      }
    }
  }

  std::unique_ptr<Model> model_;
  PoolingHead head_;
  ModelLimits limits_;
  std::list<Entry> entries_;
  Scheduler scheduler_;
  MemoryGovernor governor_;
  const Step* step_ = nullptr;
};

}  // namespace

std::unique_ptr<PoolingWorker> make_decoder_worker(const PoolingWorker::Source& source) {
  const std::vector<PoolingMode>& modes = source.config.modes;
  if (!modes.empty() && modes != std::vector{PoolingMode::last_token}) {
    fail_unsupported(source.path.string(), "a decoder that pools more than its last token");
  }
  return std::make_unique<DecoderWorker>(source);
}

}  // namespace tokenmill
