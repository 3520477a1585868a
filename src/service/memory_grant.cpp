#include "service/memory_grant.h"

#include <algorithm>
#include <utility>

#include "engine/sizing.h"
#include "service/api_error.h"

namespace tokenmill {
namespace {

// The KV cache holds a few whole contexts, within a share of what the weights leave. That share may
// be passed for the sake of a usual context.
constexpr double kContextsCached = 4;
constexpr double kKvShareOfRest = 1.0 / 3;
constexpr int kUsualContext = 4096;
constexpr int kShortestContext = 512;

/// The tokenizer, the template, samplers and the tables of drafters and grammars.
double text_tools_bytes(const ModelCard& card) {
  constexpr double kBytesPerToken = 384;
  return (16 << 20) + kBytesPerToken * card.config.vocab_size;
}

/// A step's logits and rows, with some to spare.
double step_workspace_bytes(const ModelConfig& config, int rows) {
  const double row = 12.0 * config.hidden_size + 3.0 * config.intermediate_size;
  return (8 << 20) + sizeof(float) * (1.0 * kMaxLogitRows * config.vocab_size + rows * row);
}

/// What one sequence needs of the pool: also a step's rows past a window, and checkpoints.
double sequence_kv_bytes(const ModelCost& cost, int context, int rows) {
  constexpr double kPadding = 1.1;
  constexpr double kCheckpoints = 4;
  return kPadding * (cost.cache_bytes(context) + kCheckpoints * cost.state_bytes +
                     cost.kv_bytes_per_token * cost.sliding_share * rows);
}

struct MemoryNeeds {
  double fixed = 0;
  double outside_engine = 0;  ///< Of the fixed bytes.
  double least_kv = 0;
  double usual_kv = 0;
  double most_kv = 0;
};

MemoryNeeds decoder_needs(const ModelCard& card, const EngineOptions& engine) {
  constexpr double kPacking = 1.02;
  const int rows = engine.max_num_batched_tokens;
  const auto kv_for = [&](int context) {
    return sequence_kv_bytes(*card.cost, std::min(context, card.context), rows);
  };
  MemoryNeeds needs{.outside_engine = text_tools_bytes(card),
                    .least_kv = kv_for(engine.max_model_len.value_or(kShortestContext)),
                    .usual_kv = kv_for(kUsualContext),
                    .most_kv = kContextsCached * kv_for(card.context)};
  if (card.vision_bytes) needs.outside_engine += *card.vision_bytes + engine.image_cache_bytes;
  needs.fixed = needs.outside_engine + kPacking * card.cost->weight_bytes +
                step_workspace_bytes(card.config, rows);
  return needs;
}

/// An encoder keeps no keys and values. Whisper's take about a fifth of its file for each window.
MemoryNeeds encoder_needs(const ModelCard& card) {
  const auto weights = static_cast<double>(card.file_bytes);
  const double kv = card.task == Task::transcribe ? std::max<double>(weights / 2, 32 << 20) : 0;
  return {.fixed = text_tools_bytes(card) + weights * 1.125 + (32 << 20),
          .least_kv = kv / 2,
          .usual_kv = kv,
          .most_kv = kv};
}

}  // namespace

MemoryGrant grant_memory(const std::string& name, const ModelCard& card, RuntimeOptions options,
                         size_t limit, bool may_page) {
  EngineOptions& engine = options.engine;
  if (engine.max_model_len) engine.max_model_len = card.context;
  // The KV cache takes all that the weights leave of a GPU.
  if (options.loading.backend.device == Device::cuda) {
    return {std::min<size_t>(card.file_bytes, limit), true, std::move(options)};
  }
  MemoryNeeds needs = card.cost ? decoder_needs(card, engine) : encoder_needs(card);
  if (engine.kv_cache_bytes && needs.most_kv > 0) {
    needs.least_kv = needs.most_kv = static_cast<double>(*engine.kv_cache_bytes);
  }
  const double rest = static_cast<double>(limit) - needs.fixed;
  if (rest < needs.least_kv) {
    if (may_page && card.cost && rest + card.cost->expert_bytes >= needs.least_kv) {
      return {limit, true, std::move(options)};
    }
    throw ApiError(
        507,
        fmt::format("The model `{}` needs {} of memory, but all models together may take {}. Use "
                    "a smaller or a quantized one, or {}.",
                    name, describe_bytes(static_cast<size_t>(needs.fixed + needs.least_kv)),
                    describe_bytes(limit),
                    may_page ? "free some memory" : "raise the server's --model-memory-bytes"),
        {.param = "model", .code = "model_too_large"});
  }
  const double kv = std::clamp(std::max(rest * kKvShareOfRest, std::min(needs.usual_kv, rest)),
                               needs.least_kv, needs.most_kv);
  const auto bytes = static_cast<size_t>(needs.fixed + kv);
  if (card.cost) engine.memory_limit = bytes - static_cast<size_t>(needs.outside_engine);
  if (card.task == Task::transcribe) engine.kv_cache_bytes = static_cast<size_t>(kv);
  return {bytes, false, std::move(options)};
}

}  // namespace tokenmill
