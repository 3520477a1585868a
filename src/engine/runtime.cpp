#include "engine/runtime.h"

#include <algorithm>
#include <cstdlib>
#include <future>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/numa.h"
#include "base/solo_batch.h"
#include "engine/disk/disk_cache.h"
#include "engine/sizing.h"
#include "engine/validation.h"
#include "formats/generation_config.h"
#include "model/resolve.h"

namespace tokenmill {
namespace {

bool is_bare_config(const std::filesystem::path& path) {
  return std::filesystem::is_directory(path) ? !std::filesystem::exists(path / "tokenizer.json")
                                             : path.extension() == ".json";
}

SamplingParams defaults_from(const GenerationConfig& config) {
  SamplingParams params;
  params.temperature = config.temperature.value_or(params.temperature);
  params.top_k = config.top_k.value_or(params.top_k);
  params.top_p = config.top_p.value_or(params.top_p);
  params.min_p = config.min_p.value_or(params.min_p);
  params.repetition_penalty = config.repetition_penalty.value_or(params.repetition_penalty);
  try {
    validate_sampling(params);
  } catch (const UsageError& error) {
    // Otherwise every request would be refused for a value that it never sent.
    log_warning("ignoring the model's sampling defaults: {}", error.what());
    return {};
  }
  return params;
}

/// One may have a few added tokens or some padding that the other lacks.
void require_same_vocabulary(const Tokenizer& target, const Tokenizer& draft,
                             const std::string& name) {
  constexpr int kMostExtraTokens = 512;
  if (std::abs(target.size() - draft.size()) > kMostExtraTokens) {
    fail<UsageError>("the draft model {} has a vocabulary of {} tokens, and the model one of {}",
                     name, draft.size(), target.size());
  }
  for (TokenId id = 0; id < std::min(target.size(), draft.size()); ++id) {
    const std::string_view ours = target.token_bytes(id);
    const std::string_view theirs = draft.token_bytes(id);
    // Members of one family rename their reserved tokens, and GGUF files name their padding.
    if (ours == theirs || ours.empty() || theirs.empty()) continue;
    if (target.is_special(id) && draft.is_special(id)) continue;
    fail<UsageError>("the draft model {} has another vocabulary than the model: token {} differs",
                     name, id);
  }
}

/// Before a model is downloaded for nothing.
void check_disk_cache(const RuntimeOptions& options) {
  if (!options.engine.prefix_caching) {
    fail<UsageError>("--prefix-cache-dir cannot go with --no-enable-prefix-caching");
  }
  if (options.loading.backend.device != Device::cpu) {
    fail<UsageError>("--prefix-cache-dir works only with --device cpu");
  }
  if (options.loading.cluster != nullptr) {
    fail<UsageError>("--prefix-cache-dir works with ranks in one process, and not under mpirun");
  }
  DiskCache::prepare_folder(options.engine.disk_cache);
}

Vision vision_for(const std::filesystem::path& path, const ModelConfig& config,
                  const RuntimeOptions& options, ThreadPool& pool) {
  Vision vision = open_vision(path, config, options.loading, pool, options.processor_settings);
  if (vision.encoder && options.loading.backend.device != Device::cpu) {
    return {.refusal = "images need --device cpu"};
  }
  return vision;
}

/// Reads every weight once, so that the first request meets no page faults. It goes around the
/// engine, which is asleep until then, and so leaves nothing in its cache or its counts.
void warm_up(Model& model) {
  SoloBatch solo(model.cache_layout(), 1, 1);
  const TokenId token = 0;
  model.forward(solo.next({&token, 1}, 0, 1));
  model.logits(0, 1);
}

}  // namespace

std::filesystem::path resolve_for(const RuntimeOptions& options) {
  if (!options.engine.disk_cache.folder.empty()) check_disk_cache(options);
  return resolve_model(options.model, options.revision,
                       options.loading.random_weights ? ModelParts::text : ModelParts::everything);
}

Runtime::Runtime(const RuntimeOptions& options) : Runtime(options, resolve_for(options)) {}

Runtime::Runtime(const RuntimeOptions& options, const std::filesystem::path& path)
    : pool_(options.threads ? *options.threads
                            : RankAffinity(options.loading.parallel.ranks()).thread_share()) {
  require_generator(options.model, path);
  ModelOptions loading = options.loading;
  loading.identify = !options.engine.disk_cache.folder.empty();
  const Instant start = steady_now();
  auto text = std::async(std::launch::async, [&] { load_text(path, options); });
  model_ = load_model(path, loading, pool_);
  text.get();
  if (options.draft && options.engine.speculation.enabled) load_draft_model(options);
  vision_ = vision_for(path, model_->config(), options, pool_);

  GenerationConfig generation = read_generation_config(path);
  sampling_defaults_ = defaults_from(generation);
  if (tokenizer_ && tokenizer_->eos()) generation.eos_tokens.push_back(*tokenizer_->eos());
  EngineOptions engine = options.engine;
  engine.suppressed_tokens = std::move(generation.suppressed_tokens);
  // Half of a host's memory is left to others, but a GPU's share is all meant for the pool.
  if (options.loading.backend.device == Device::cuda) engine.memory_share *= 2;
  if (const size_t paged = model_->paged_weight_bytes(); paged > 0) {
    log_warning("memory is short, so {} of experts stay on disk and are read as they are chosen",
                describe_bytes(paged));
    // What the pool leaves holds the experts that were used last.
    engine.memory_share /= 2;
  }
  engine_ = std::make_unique<Engine>(*model_, pool_, engine, std::move(generation.eos_tokens),
                                     draft_model_.get(), vision_.encoder.get());
  warm_up(*model_);
  if (draft_model_) warm_up(*draft_model_);

  const EngineStats stats = engine_->stats();
  log_info(
      "loaded {} in {:.2f} s: {}, {} of weights, context {}, KV cache up to {} ({} tokens), {} "
      "thread{}",
      options.model, seconds_between(start, steady_now()), model_->config().architecture,
      describe_bytes(model_->weight_bytes()), engine_->max_model_len(),
      describe_bytes(stats.kv_blocks * kv_block_bytes()), stats.kv_tokens, threads(),
      threads() == 1 ? "" : "s");
}

void Runtime::load_text(const std::filesystem::path& path, const RuntimeOptions& options) {
  if (options.loading.random_weights && is_bare_config(path)) return;
  tokenizer_ = Tokenizer::load(path);
  chat_template_ = ChatTemplate::load(path, options.chat_template);
}

void Runtime::load_draft_model(const RuntimeOptions& options) {
  const DraftModelOptions& draft = *options.draft;
  // First the vocabulary alone, so that a useless model's weights are not downloaded.
  std::filesystem::path path = resolve_generator(draft.model, draft.revision, ModelParts::text);
  if (tokenizer_ && !(options.loading.random_weights && is_bare_config(path))) {
    require_same_vocabulary(*tokenizer_, *Tokenizer::load(path), draft.model);
  }
  ModelOptions loading = options.loading;
  // The other values say what kind of checkpoint the target is.
  const bool rounded =
      loading.quantization == Quantization::int8 || loading.quantization == Quantization::int4;
  loading.quantization =
      draft.quantization.value_or(rounded ? loading.quantization : Quantization::none);
  loading.backend.profile = nullptr;
  loading.parallel = {};  // A draft model is small, and stays on rank 0.
  if (!loading.random_weights) {
    path = resolve_model(draft.model, draft.revision, ModelParts::everything);
  }
  draft_model_ = load_model(path, loading, pool_);
  log_info("drafting with {}: {} of weights", draft.model,
           describe_bytes(draft_model_->weight_bytes()));
}

size_t Runtime::kv_block_bytes() const {
  return model_->kv_block_bytes() + (draft_model_ ? draft_model_->kv_block_bytes() : 0);
}

const Tokenizer& Runtime::tokenizer() const {
  if (!tokenizer_) fail<UsageError>("the model has no tokenizer.json, so it cannot handle text");
  return *tokenizer_;
}

}  // namespace tokenmill
