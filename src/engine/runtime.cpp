#include "engine/runtime.h"

#include <future>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/numa.h"
#include "base/solo_batch.h"
#include "engine/digest.h"
#include "engine/disk/disk_cache.h"
#include "engine/sizing.h"
#include "engine/speculation/load_drafter.h"
#include "engine/validation.h"
#include "formats/generation_config.h"
#include "model/adapter/load_adapter.h"
#include "model/resolve.h"

namespace tokenmill {
namespace {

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

void advise_quantization(const ModelConfig& config, const ModelOptions& loading) {
  const bool has_16_bits = config.weight_type == DType::f16 || config.weight_type == DType::bf16;
  if (has_16_bits && !config.quantization && loading.quantization == Quantization::none &&
      !loading.random_weights && loading.backend.device == Device::cpu) {
    log_info(
        "-q int8 would halve these 16-bit weights and decode up to twice as fast, at a small loss "
        "of quality");
  }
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

std::filesystem::path generator_for(const RuntimeOptions& options) {
  std::filesystem::path path = resolve_for(options);
  require_generator(options.model, path);
  return path;
}

}  // namespace

std::filesystem::path resolve_for(const RuntimeOptions& options) {
  if (!options.engine.disk_cache.folder.empty()) check_disk_cache(options);
  return resolve_model(options.model, options.revision,
                       options.loading.random_weights ? ModelParts::text : ModelParts::everything,
                       wants_mtp(options));
}

Runtime::Runtime(const RuntimeOptions& options) : Runtime(options, generator_for(options)) {}

Runtime::Runtime(const RuntimeOptions& options, const std::filesystem::path& path)
    : pool_(options.threads ? *options.threads
                            : RankAffinity(options.loading.parallel.ranks()).thread_share()),
      path_(path) {
  ModelOptions loading = options.loading;
  loading.identify = !options.engine.disk_cache.folder.empty();
  const Instant start = steady_now();
  auto text = std::async(std::launch::async, [&] { load_text(path, options); });
  model_ = load_model(path, loading, pool_);
  text.get();
  advise_quantization(model_->config(), loading);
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
  const int uncut_rows = vision_.encoder ? vision_.encoder->most_bidirectional_rows() : 0;
  draft_model_ = load_drafter(
      options, {*model_, path, tokenizer_.get(), chat_template_ != nullptr, engine, uncut_rows},
      pool_);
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

std::unique_ptr<const Adapter> Runtime::load_adapter(const std::filesystem::path& path,
                                                     size_t most_bytes) const {
  if (!model_->takes_adapters()) {
    fail<UsageError>("adapters are not supported {}", model_->accelerator() != nullptr
                                                          ? "on this device"
                                                          : "with tensor or pipeline parallelism");
  }
  std::unique_ptr<Adapter> adapter = read_adapter(path, path_, model_->config(), most_bytes);
  adapter->digest = digest_of(*adapter);
  return adapter;
}

size_t Runtime::kv_block_bytes() const {
  return model_->kv_block_bytes() + (draft_model_ ? draft_model_->kv_block_bytes() : 0);
}

const Tokenizer& Runtime::tokenizer() const {
  if (!tokenizer_) fail<UsageError>("the model has no tokenizer.json, so it cannot handle text");
  return *tokenizer_;
}

}  // namespace tokenmill
