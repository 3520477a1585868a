#include "tools/eval/evaluation.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/machine.h"
#include "base/progress_meter.h"
#include "base/solo_batch.h"
#include "engine/sizing.h"
#include "model/checkpoint/checkpoint.h"
#include "model/resolve.h"
#include "text/vocabulary_difference.h"
#include "tools/eval/scoring.h"
#include "tools/eval/token_reader.h"

namespace tokenmill {
namespace {

constexpr int kDefaultWindow = 2048;

/// What can be known of a model before its weights are loaded.
struct ModelOutline {
  ModelOutline(const std::string& model, const std::string& revision, ModelParts parts)
      : name(model),
        path(resolve_generator(model, revision, parts)),
        config(read_model_config(path)),
        tokenizer(Tokenizer::load(path)) {}

  std::string name;
  std::filesystem::path path;
  ModelConfig config;
  std::shared_ptr<const Tokenizer> tokenizer;
};

void require_same_vocabulary(const ModelOutline& model, const ModelOutline& reference) {
  const auto refuse = [&](const std::string& difference) {
    fail<UsageError>("the reference {} has another vocabulary than {}: {}", reference.name,
                     model.name, difference);
  };
  if (reference.config.vocab_size != model.config.vocab_size) {
    refuse(fmt::format("{} tokens, not {}", reference.config.vocab_size, model.config.vocab_size));
  }
  if (const auto token = first_differing_token(*model.tokenizer, *reference.tokenizer)) {
    refuse(fmt::format("token {} stands for other text", *token));
  }
}

/// BOS, if the tokenizer starts a text with it.
std::vector<TokenId> window_opening(const Tokenizer& tokenizer) {
  const std::vector<TokenId> added = tokenizer.encode("");
  if (added.empty() || added.front() != tokenizer.bos()) return {};
  return {added.front()};
}

std::unique_ptr<Model> load_for_windows(const ModelOutline& outline, const ModelOptions& loading,
                                        int window, int rows, ThreadPool& pool) {
  std::unique_ptr<Model> model = load_model(outline.path, loading, pool);
  EngineOptions one_window;
  one_window.max_model_len = window;
  one_window.max_num_seqs = 1;
  one_window.max_num_batched_tokens = rows;
  model->reserve(size_engine(*model, one_window, model->free_bytes()).limits);
  return model;
}

Measurement perplexity_of(const RunningMean& losses) {
  const Measurement loss = losses.mean();
  return {std::exp(loss.value), std::exp(loss.value) * loss.standard_error};
}

/// Runs models side by side and keeps the totals, so that no logits need to be stored.
class WindowScorer {
 public:
  WindowScorer(Model& model, Model* reference, int window, int rows, ThreadPool& pool)
      : model_(&model),
        reference_(reference),
        pool_(&pool),
        batches_(model.cache_layout(), window, rows),
        reference_batches_(reference != nullptr ? reference->cache_layout() : CacheLayout(), window,
                           rows) {}

  /// Scores what positions [first, first + rows) predict. The earlier ones must have been scored.
  void score(std::span<const TokenId> window, int first, int rows) {
    const std::span<const TokenId> tokens = window.subspan(first, rows);
    model_->forward(batches_.next(tokens, first, rows));
    if (reference_ != nullptr) reference_->forward(reference_batches_.next(tokens, first, rows));
    for (int row = 0; row < rows; row += kMaxLogitRows) {
      score_rows(row, window.subspan(first + row + 1, std::min(kMaxLogitRows, rows - row)));
    }
  }

  Evaluation result(int window) const {
    Evaluation evaluation{losses_.count(), window, perplexity_of(losses_)};
    if (reference_ == nullptr) return evaluation;
    evaluation.comparison = {perplexity_of(reference_losses_), divergences_.mean(),
                             divergence_histogram_.quantile(0.99), agreements_.mean()};
    return evaluation;
  }

  std::string figures() const {
    std::string text =
        fmt::format("{} tokens, perplexity {:.2f}", losses_.count(), perplexity_of(losses_).value);
    if (reference_ == nullptr) return text;
    return fmt::format("{}, KL {:.4f}", text, divergences_.mean().value);
  }

 private:
  void score_rows(int first_row, std::span<const TokenId> next) {
    const int count = static_cast<int>(next.size());
    const std::span<const float> ours = model_->logits(first_row, count);
    std::span<const float> theirs;
    if (reference_ != nullptr) theirs = reference_->logits(first_row, count);
    const size_t width = model_->config().vocab_size;
    std::array<PositionScore, kMaxLogitRows> scores;
    pool_->run(count, [&](int row, int /*worker*/) {
      scores[row] =
          score_position(ours.subspan(row * width, width),
                         theirs.empty() ? theirs : theirs.subspan(row * width, width), next[row]);
    });
    for (const PositionScore& score : std::span(scores).first(count)) add(score);
  }

  void add(const PositionScore& score) {
    if (std::isnan(score.loss) || std::isnan(score.reference_loss)) {
      fail("the {}'s logits are not finite after {} tokens; its weights may be damaged",
           std::isnan(score.loss) ? "model" : "reference", losses_.count());
    }
    losses_.add(score.loss);
    reference_losses_.add(score.reference_loss);
    divergences_.add(score.divergence);
    divergence_histogram_.add(score.divergence);
    agreements_.add(score.same_best ? 1 : 0);
  }

  Model* model_;
  Model* reference_;
  ThreadPool* pool_;
  SoloBatch batches_;
  SoloBatch reference_batches_;
  RunningMean losses_;
  RunningMean reference_losses_;
  RunningMean divergences_;
  RunningMean agreements_;
  QuantileHistogram divergence_histogram_;
};

/// Cuts the text's first tokens into windows.
class TextWindows {
 public:
  TextWindows(const EvaluationOptions& options, const ModelOutline& model, int length)
      : reader_(options.text, *model.tokenizer),
        opening_(window_opening(*model.tokenizer)),
        length_(length),
        vocab_size_(model.config.vocab_size),
        max_tokens_(options.max_tokens) {}

  /// Empty once there is nothing left to predict.
  std::span<const TokenId> next() {
    taken_before_ = taken_;
    window_ = opening_;
    const size_t room = length_ - opening_.size();
    reader_.read(max_tokens_ ? std::min(room, *max_tokens_ - taken_) : room, window_);
    taken_ += window_.size() - opening_.size();
    if (window_.size() < 2) return {};
    if (const TokenId largest = std::ranges::max(window_); largest >= vocab_size_) {
      fail("the tokenizer gave token {}, but the model has only {}", largest, vocab_size_);
    }
    return window_;
  }

  /// How much of the work is done at this position of the current window.
  std::optional<double> share_at(int position) const {
    std::optional<double> total = reader_.estimated_total();
    if (max_tokens_ && (!total || *max_tokens_ < *total)) total = *max_tokens_;
    if (!total) return std::nullopt;
    return (taken_before_ + position) / *total;
  }

 private:
  TokenReader reader_;
  std::vector<TokenId> opening_;
  size_t length_;
  int vocab_size_;
  std::optional<size_t> max_tokens_;
  size_t taken_ = 0;
  size_t taken_before_ = 0;
  std::vector<TokenId> window_;
};

}  // namespace

Evaluation evaluate_model(const RuntimeOptions& runtime, const EvaluationOptions& options) {
  const ModelOutline ours(
      runtime.model, runtime.revision,
      runtime.loading.random_weights ? ModelParts::text : ModelParts::everything);
  int positions = ours.config.max_positions;
  std::optional<ModelOutline> theirs;
  if (!options.reference.empty()) {
    theirs.emplace(options.reference, "main", ModelParts::everything);
    require_same_vocabulary(ours, *theirs);
    positions = std::min(positions, theirs->config.max_positions);
  }
  const int length = runtime.engine.max_model_len.value_or(std::min(kDefaultWindow, positions));
  if (length < 2 || length > positions) {
    fail<UsageError>("--max-model-len is {}, but a window must have 2 to {} tokens", length,
                     positions);
  }
  TextWindows windows(options, ours, length);
  std::span<const TokenId> window = windows.next();
  if (window.empty()) fail<UsageError>("{} has too few tokens to score", options.text.string());

  ThreadPool pool(runtime.threads ? *runtime.threads : default_thread_count());
  const int step = std::min(runtime.engine.max_num_batched_tokens, length);
  const auto model = load_for_windows(ours, runtime.loading, length, step, pool);
  const ModelOptions as_stored{.backend = {.kv_type = KvType::f16}};
  const auto reference =
      theirs ? load_for_windows(*theirs, as_stored, length, step, pool) : nullptr;
  WindowScorer scorer(*model, reference.get(), length, step, pool);
  ProgressMeter progress;
  for (; !window.empty(); window = windows.next()) {
    const int predictions = static_cast<int>(window.size()) - 1;
    for (int first = 0; first < predictions; first += step) {
      const int rows = std::min(step, predictions - first);
      scorer.score(window, first, rows);
      progress.update(windows.share_at(first + rows), scorer.figures());
    }
  }
  return scorer.result(length);
}

}  // namespace tokenmill
