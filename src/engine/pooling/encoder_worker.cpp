#include <algorithm>

#include "base/error.h"
#include "engine/pooling/pooling_head.h"
#include "engine/pooling/pooling_queue.h"
#include "engine/pooling/pooling_worker.h"
#include "model/encoder/text_encoder.h"

namespace tokenmill {
namespace {

/// A server's models share their flags, and the ranks are meant for its decoders.
ModelOptions on_one_rank(ModelOptions options) {
  if (options.cluster == nullptr) options.parallel = {};
  return options;
}

class EncoderWorker final : public PoolingWorker {
 public:
  explicit EncoderWorker(const Source& source)
      : config_(source.config),
        encoder_(source.path, on_one_rank(source.options.loading), source.pool),
        hidden_(encoder_.config().hidden_size),
        head_(config_.modules,
              classifies() ? encoder_.labels() : hidden_ * static_cast<int>(config_.modes.size())),
        context_(source.context_within(encoder_.config().max_positions)),
        step_rows_(source.options.engine.max_num_batched_tokens),
        step_inputs_(std::min(step_rows_, source.options.engine.max_num_seqs)),
        // A row takes about 12 * hidden^2 products in its matrices, and 2 * hidden for each key.
        queue_(6 * hidden_, encoder_.config().layers) {
    encoder_.reserve({std::max(step_rows_, context_), step_inputs_, context_});
  }

  Shape shape() const override {
    const ModelConfig& model = encoder_.config();
    return {context_, model.vocab_size, head_.width(), encoder_.weight_bytes(), model.architecture};
  }

  EngineStats stats() const override {
    EngineStats stats;
    stats.running = static_cast<int>(step_.size());
    stats.waiting = queue_.waiting();
    return stats;
  }

  void add(std::shared_ptr<PoolingJob> job) override { queue_.add(std::move(job)); }

  bool plan() override {
    step_ = queue_.next_step(step_rows_, step_inputs_);
    return !step_.empty();
  }

  void compute() override {
    try {
      pack();
      const PoolingQueue::Pick& first = step_.front();
      TextEncoder::Paused from{first.layer};
      if (first.residual) from.residual = *first.residual;
      if (first.residual && first.layer + 1 < encoder_.config().layers) {
        *first.residual = encoder_.advance(packed_, types_, from);
      } else if (classifies()) {
        deliver_logits(encoder_.classify(packed_, types_, from));
      } else {
        deliver_pooled(encoder_.encode(packed_, types_, from));
      }
    } catch (const std::exception& error) {
      for (const PoolingQueue::Pick& pick : step_) pick.job->fail(error.what());
    }
  }

 private:
  bool classifies() const { return config_.modes.empty(); }

  /// The last layer then works on that row alone.
  bool pools_one_row() const {
    return config_.modes.size() == 1 &&
           (config_.modes[0] == PoolingMode::cls || config_.modes[0] == PoolingMode::last_token);
  }

  void pack() {
    packed_.clear();
    types_.clear();
    for (const PoolingQueue::Pick& pick : step_) {
      pick.job->mark_scheduled();
      const PoolingInput& input = pick.input();
      const int first = packed_.add(input.tokens);
      const int last = packed_.rows() - 1;
      if (pools_one_row()) {
        const bool is_cls = config_.modes[0] == PoolingMode::cls;
        packed_.want(is_cls ? std::min(first + input.unpooled, last) : last);
      }
      types_.insert(types_.end(), input.type_ids.begin(), input.type_ids.end());
      types_.resize(packed_.rows());
    }
  }

  void deliver_logits(std::span<const float> logits) {
    for (const PoolingQueue::Pick& pick : step_) {
      pick.job->finish(pick.index, logits.first(head_.width()));
      logits = logits.subspan(head_.width());
    }
  }

  void deliver_pooled(std::span<const float> rows) {
    for (const PoolingQueue::Pick& pick : step_) {
      const size_t size = (pools_one_row() ? 1 : pick.input().tokens.size()) * hidden_;
      std::vector<float> pooled;
      for (const PoolingMode mode : config_.modes) {
        pool_rows(mode, rows.first(size), hidden_, pick.input().unpooled, pooled);
      }
      pick.job->finish(pick.index, head_.apply(std::move(pooled)));
      rows = rows.subspan(size);
    }
  }

  const PoolingConfig& config_;
  TextEncoder encoder_;
  int hidden_;
  PoolingHead head_;
  int context_;
  int step_rows_;
  int step_inputs_;
  PoolingQueue queue_;
  std::vector<PoolingQueue::Pick> step_;
  PackedBatch packed_;
  std::vector<TokenId> types_;
};

}  // namespace

std::unique_ptr<PoolingWorker> make_encoder_worker(const PoolingWorker::Source& source) {
  return std::make_unique<EncoderWorker>(source);
}

}  // namespace tokenmill
