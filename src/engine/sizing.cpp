#include "engine/sizing.h"

#include <algorithm>
#include <limits>
#include <string_view>

#include "base/cache_needs.h"
#include "base/error.h"
#include "model/families/rope.h"
#include "scheduler/landmarks.h"

namespace tokenmill {
namespace {

// The pool's size in tokens must be an int.
constexpr size_t kMaxPoolBlocks = std::numeric_limits<int>::max() / kBlockTokens;
constexpr int kLeastFittedRows = 512;

void require_at_least(std::string_view flag, int value, int least) {
  if (value < least) fail<UsageError>("{} must be at least {}, not {}", flag, least, value);
}

ModelLimits wanted_limits(const ModelConfig& config, const EngineOptions& options, int uncut_rows) {
  const int context = options.max_model_len.value_or(default_context(config));
  require_at_least("--max-model-len", context, 1);
  require_at_least("--max-num-seqs", options.max_num_seqs, 1);
  require_at_least("--max-num-batched-tokens", options.max_num_batched_tokens, 1);
  require_at_least("the inter-token budget", options.inter_token_budget_ms, 0);
  if (context > config.max_positions) {
    fail<UsageError>("--max-model-len is {}, but the model has only {} positions; ask for no more",
                     context, config.max_positions);
  }
  // Every running sequence must get its row in every step.
  const int sequences = std::min(options.max_num_seqs, options.max_num_batched_tokens);
  const int rows = std::max(options.max_num_batched_tokens, uncut_rows + sequences);
  return {rows, sequences, context, blocks_for(context)};
}

/// The memory of a model together with its draft model, if it has one.
struct Footprint {
  const Model& model;
  const Model* draft;

  size_t kv_block_bytes() const {
    return model.kv_block_bytes() + (draft != nullptr ? draft->kv_block_bytes() : 0);
  }

  /// The pool in which either can compute a token.
  size_t least_blocks() const {
    return std::max(blocks_needed(model.cache_layout(), 1, 1),
                    draft != nullptr ? blocks_needed(draft->cache_layout(), 1, 1) : 0);
  }

  size_t workspace_bytes(const ModelLimits& limits) const {
    return model.workspace_bytes(limits) +
           (draft != nullptr ? draft->workspace_bytes(draft_limits(*draft, limits)) : 0);
  }
};

/// Long steps speed up prefill a little, so they may take only a little of the memory.
void fit_rows(const Footprint& model, size_t available, ModelLimits& limits, int least_rows) {
  ModelLimits least = limits;
  least.rows = std::min(limits.rows, least_rows);
  const size_t most_bytes = model.workspace_bytes(least) + available / 16;
  while (limits.rows > least.rows && model.workspace_bytes(limits) > most_bytes) {
    limits.rows = std::max(limits.rows / 2, least.rows);
  }
  limits.sequences = std::min(limits.sequences, limits.rows);
}

/// As many as the room holds short chats of. More would only preempt each other.
void fit_sequences(const Footprint& model, size_t room, ModelLimits& limits) {
  constexpr int kShortChat = 512;
  constexpr size_t kLeastSequences = 64;
  const size_t blocks =
      blocks_needed(model.model.cache_layout(), std::min(limits.context, kShortChat), 1);
  const size_t fitting = room / model.kv_block_bytes() / blocks;
  limits.sequences =
      static_cast<int>(std::min<size_t>(limits.sequences, std::max(fitting, kLeastSequences)));
}

/// The bytes left for the pool beside the workspace, which may shorten a default context.
size_t room_for_pool(const Footprint& model, bool may_shrink, size_t available,
                     ModelLimits& limits) {
  constexpr int kShortContext = 2048;
  while (may_shrink && limits.context > kShortContext &&
         model.workspace_bytes(limits) > available / 2) {
    limits.context /= 2;
    limits.kv_blocks = blocks_for(limits.context);
  }
  const size_t workspace = model.workspace_bytes(limits);
  const size_t least = workspace + model.least_blocks() * model.kv_block_bytes();
  if (least > available) {
    fail(
        "a step needs {} beside the weights, but {} of memory is available; lower "
        "--max-num-batched-tokens or --max-model-len, or use --quantization",
        describe_bytes(least), describe_bytes(available));
  }
  return available - workspace;
}

size_t requested_blocks(const Footprint& model, size_t bytes, size_t room) {
  const size_t block_bytes = model.kv_block_bytes();
  if (const size_t least = model.least_blocks(); least > 1 && bytes < least * block_bytes) {
    fail<UsageError>(
        "--kv-cache-memory-bytes is {}, but even the shortest sequence takes {}; raise it", bytes,
        least * block_bytes);
  }
  if (bytes < block_bytes) {
    fail<UsageError>("--kv-cache-memory-bytes is {}, but one block of {} tokens takes {}; raise it",
                     bytes, kBlockTokens, block_bytes);
  }
  if (bytes > room) {
    fail("--kv-cache-memory-bytes asks for {}, but {} of memory is available; set it to at most {}",
         describe_bytes(bytes), describe_bytes(room), room);
  }
  return bytes / block_bytes;
}

/// What one sequence can hold and leave in the cache.
size_t blocks_filled(const CacheLayout& layout, int context) {
  return layout.windows.size() * blocks_for(context) +
         size_t{2 + kUsualCheckpoints} * layout.state_blocks;
}

size_t default_blocks(const Footprint& model, const ModelLimits& limits,
                      const EngineOptions& options, size_t room) {
  const CacheLayout layout = model.model.cache_layout();
  const size_t blocks_in_room = room / model.kv_block_bytes();
  // A drafter's blocks come on top of the share, so that the model has as many as it would alone.
  const size_t own_blocks = room / model.model.kv_block_bytes();
  const size_t share =
      options.memory_limit
          ? blocks_in_room
          : std::min(blocks_in_room, static_cast<size_t>(own_blocks * options.memory_share / 2));
  const size_t blocks =
      std::max(model.least_blocks(),
               std::min(share, limits.sequences * blocks_filled(layout, limits.context)));
  // A context that was asked for may take more than the usual half.
  const size_t one_context = blocks_needed(layout, limits.context, limits.rows);
  return options.max_model_len ? std::max(blocks, std::min(one_context, blocks_in_room)) : blocks;
}

/// As much of the context as fits the pool.
int longest_context(const CacheLayout& layout, const ModelLimits& limits) {
  int fits = 1;
  for (int most = limits.context; fits < most;) {
    const int middle = most - (most - fits) / 2;
    if (blocks_needed(layout, middle, limits.rows) <= limits.kv_blocks) {
      fits = middle;
    } else {
      most = middle - 1;
    }
  }
  return fits;
}

}  // namespace

Sizing size_engine(const Model& model, const EngineOptions& options, size_t available_bytes,
                   const Model* draft_model, int uncut_rows) {
  if (options.memory_limit) {
    const size_t weights =
        model.weight_bytes() + (draft_model != nullptr ? draft_model->weight_bytes() : 0);
    available_bytes = std::min(available_bytes, std::max(*options.memory_limit, weights) - weights);
  }
  const Footprint footprint{model, draft_model};
  ModelLimits limits = wanted_limits(model.config(), options, uncut_rows);
  const bool may_shrink = !options.max_model_len;
  const size_t block_bytes = footprint.kv_block_bytes();
  if (options.fits_batched_tokens) {
    fit_rows(footprint, available_bytes, limits,
             std::max(kLeastFittedRows, options.fits_num_seqs ? 0 : limits.sequences));
  }
  const size_t room = room_for_pool(footprint, may_shrink, available_bytes, limits);
  if (options.fits_num_seqs)
    fit_sequences(footprint, options.kv_cache_bytes.value_or(room), limits);
  const size_t blocks = options.kv_cache_bytes
                            ? requested_blocks(footprint, *options.kv_cache_bytes, room)
                            : default_blocks(footprint, limits, options, room);
  limits.kv_blocks = static_cast<int>(std::min(blocks, kMaxPoolBlocks));

  const CacheLayout layout = model.cache_layout();
  const int longest = longest_context(layout, limits);
  const std::string pool = describe_bytes(limits.kv_blocks * block_bytes);
  if (!may_shrink && limits.context > longest) {
    fail(
        "--max-model-len {} needs {} of KV cache, but there is {}; lower it to {}, {}or use "
        "--kv-cache-dtype int8",
        limits.context,
        describe_bytes(blocks_needed(layout, limits.context, limits.rows) * block_bytes), pool,
        longest, options.kv_cache_bytes ? "raise --kv-cache-memory-bytes, " : "");
  }
  limits.context = longest;
  if (!may_shrink || limits.context == default_context(model.config())) return {limits, {}};
  return {limits, fmt::format("the context is {} tokens instead of the model's {}, to fit a KV "
                              "cache of {}; --max-model-len and --kv-cache-memory-bytes set them",
                              limits.context, default_context(model.config()), pool)};
}

int pool_tokens(const CacheLayout& layout, const ModelLimits& limits) {
  const int64_t blocks = int64_t{limits.kv_blocks} * blocks_for(limits.context) /
                         blocks_needed(layout, limits.context, limits.rows);
  return static_cast<int>(std::min<int64_t>(blocks, kMaxPoolBlocks)) * kBlockTokens;
}

ModelLimits draft_limits(const Model& draft_model, ModelLimits limits) {
  limits.context = std::min(limits.context, draft_model.config().max_positions);
  return limits;
}

std::string describe_bytes(size_t bytes) {
  double amount = static_cast<double>(bytes) / 1024;
  for (const std::string_view unit : {"KiB", "MiB"}) {
    if (amount < 1024) return fmt::format("{:.1f} {}", amount, unit);
    amount /= 1024;
  }
  return fmt::format("{:.1f} GiB", amount);
}

}  // namespace tokenmill
