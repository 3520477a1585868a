#include "model/load.h"

#include <xxhash.h>

#include <cstdlib>

#include "base/error.h"
#include "base/log.h"
#include "formats/quant_block.h"
#include "model/checkpoint/random_checkpoint.h"
#include "model/decoder.h"
#include "model/fingerprint.h"
#include "model/parallel/leader.h"

namespace tokenmill {
namespace {

uint64_t hash_text(std::string_view text) {
  return XXH3_64bits(text.data(), text.size());
}

/// The quant_method that the choice asks for; empty if it asks for none.
std::string_view expected_method(Quantization asked) {
  switch (asked) {
    case Quantization::fp8:
      return "fp8";
    case Quantization::awq:
      return "awq";
    case Quantization::gptq:
      return "gptq";
    case Quantization::compressed_tensors:
      return "compressed-tensors";
    default:
      return "";
  }
}

bool rounds(Quantization asked) {
  return asked == Quantization::fp8 ||
         (asked != Quantization::none && expected_method(asked).empty());
}

/// The fingerprint of a checkpoint's files, which may take a while and so is made on demand.
class Fingerprint {
 public:
  Fingerprint(std::vector<std::filesystem::path> files, std::optional<std::filesystem::path> cache,
              ThreadPool& pool)
      : files_(std::move(files)), memo_(std::move(cache)), pool_(pool) {
    if (memo_) memo_->replace_extension(".fingerprint");
  }

  uint64_t get() {
    if (!value_) value_ = fingerprint_files(files_, memo_, pool_);
    return *value_;
  }

 private:
  std::vector<std::filesystem::path> files_;
  std::optional<std::filesystem::path> memo_;
  ThreadPool& pool_;
  std::optional<uint64_t> value_;
};

/// Random weights follow from the configuration alone.
std::vector<std::filesystem::path> source_files(const Checkpoint& checkpoint,
                                                const std::filesystem::path& model,
                                                const ModelOptions& options) {
  if (!options.random_weights) return checkpoint.files();
  return {is_directory(model) ? model / "config.json" : model};
}

}  // namespace

Quantization rounding_for(Quantization asked, const ModelConfig& config, Device device) {
  if (device == Device::cuda && asked == Quantization::int8) return Quantization::q8_0;
  if (device == Device::cuda && asked == Quantization::int4) return Quantization::q4_0;
  const std::string_view method = expected_method(asked);
  if (method.empty()) return asked;
  if (const auto& stored = config.quantization) {
    const bool is_fp8 = stored->schemes[0].type == DType::fp8;
    if (stored->method == method || (asked == Quantization::fp8 && is_fp8))
      return Quantization::none;
    fail<UsageError>(
        "--quantization {} does not match the model's quant_method, {}; leave the flag out", method,
        stored->method);
  }
  if (asked != Quantization::fp8) {
    fail<UsageError>(
        "--quantization {0} needs a checkpoint that was quantized with {0}, and this one was not; "
        "leave the flag out, or use int8 or int4 to quantize while loading",
        method);
  }
  if (device == Device::cuda) return asked;
  log_info("--quantization fp8: floating-point weights are rounded to int8, which is as small");
  return Quantization::int8;
}

KvType kv_type_for(KvType asked, const ModelConfig& config, Quantization quantization,
                   Device device) {
  if (config.latent.rank > 0) {
    if (asked == KvType::automatic || asked == KvType::f16) return KvType::f16;
    fail<UsageError>("--kv-cache-dtype must be f16 or auto for a model with latent attention");
  }
  if (asked == KvType::f32 && device == Device::cuda) {
    fail<UsageError>("--device cuda has no --kv-cache-dtype f32; use f16");
  }
  if (asked != KvType::automatic) return asked;
  const DType stored =
      config.quantization ? config.quantization->schemes[0].type : config.weight_type;
  // Rounding to fp16 sends some tokens to other experts, which nothing else in such a model does.
  if (device == Device::cpu && config.experts.count > 0 && !is_quantized(stored) &&
      !rounds(quantization)) {
    return KvType::f32;
  }
  const int bits = quant_scheme(stored).bits;
  // Eight-bit weights lose so little that 8-bit attention would add much to it. A bias can make a
  // few dimensions of the keys hundreds of times larger than the rest, which eight bits cannot
  // hold.
  const bool is_narrow =
      is_quantized(stored) ? bits != 0 && bits < 8 : quantization == Quantization::int4;
  return device == Device::cpu && is_narrow && !config.qkv_bias ? KvType::int8 : KvType::f16;
}

std::optional<std::filesystem::path> weight_cache_path(const std::filesystem::path& model,
                                                       const ModelOptions& options, int rank) {
  const char* cache_home = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  std::filesystem::path folder;
  if (cache_home != nullptr && *cache_home != 0) {
    folder = cache_home;
  } else if (home != nullptr && *home != 0) {
    folder = std::filesystem::path(home) / ".cache";
  } else {
    return std::nullopt;
  }
  // Naming the checkpoint's own method changes no weight.
  const Quantization rounding =
      rounds(options.quantization) ? options.quantization : Quantization::none;
  std::string key = fmt::format("{} {} {}", std::filesystem::weakly_canonical(model).string(),
                                static_cast<int>(rounding), options.random_weights);
  if (const ParallelSizes sizes = options.parallel; sizes.ranks() > 1) {
    key += fmt::format(" {} {} {}", sizes.tensor, sizes.pipeline, rank);
  }
  return folder / "tokenmill" / fmt::format("{:016x}.packed", hash_text(key));
}

std::unique_ptr<Checkpoint> open_weights(const std::filesystem::path& path,
                                         const ModelOptions& options) {
  return options.random_weights ? random_checkpoint(read_model_config(path))
                                : open_checkpoint(path);
}

ShardPlan plan_shards(const std::filesystem::path& path, Quantization quantization,
                      ParallelSizes sizes) {
  std::unique_ptr<Checkpoint> checkpoint;
  try {
    checkpoint = open_checkpoint(path);
  } catch (const Error&) {
    // These have the types that the configuration implies.
    checkpoint = random_checkpoint(read_model_config(path));
  }
  return {*checkpoint, rounds(quantization), sizes};
}

std::unique_ptr<Decoder> load_decoder(const Checkpoint& checkpoint,
                                      const std::filesystem::path& path,
                                      const ModelOptions& options, ThreadPool& pool,
                                      Communicator* channel) {
  const ModelConfig& config = checkpoint.config();
  const Placement place = channel != nullptr ? channel->placement() : Placement{};
  const Shard shard =
      ShardPlan(checkpoint, rounds(options.quantization), options.parallel).shard(place.rank);
  const auto cache_path = weight_cache_path(path, options, place.rank);
  Fingerprint fingerprint(source_files(checkpoint, path, options), cache_path, pool);
  const auto find_cache = [&](bool is_needed) -> std::optional<WeightCacheFile> {
    if (!cache_path || options.backend.device != Device::cpu) return std::nullopt;
    std::error_code ignored;
    if (!is_needed && !options.create_weight_cache && !exists(*cache_path, ignored)) {
      return std::nullopt;
    }
    const uint64_t part = channel != nullptr ? hash_text(describe(shard)) : 0;
    return WeightCacheFile{*cache_path, fingerprint.get() ^ part, options.create_weight_cache};
  };
  // Now, since other files may take these names while the weights load.
  if (options.identify) fingerprint.get();
  BackendOptions backend_options = options.backend;
  backend_options.kv_type =
      kv_type_for(options.backend.kv_type, config, options.quantization, options.backend.device);
  backend_options.gpu.index += place.host_rank;
  std::unique_ptr<Backend> backend = make_backend(backend_options, pool);
  const Quantization rounding = rounding_for(options.quantization, config, options.backend.device);
  DecoderWeights weights =
      load_decoder_weights(checkpoint, rounding, find_cache, *backend, {shard, place.host_size});
  if (options.identify) {
    weights.identity =
        fmt::format("{} weights {:016x}, rounding {}", options.random_weights ? "random" : "stored",
                    fingerprint.get(), static_cast<int>(rounding));
  }
  std::unique_ptr<TensorGroup> group;
  if (options.parallel.tensor > 1) {
    group = std::make_unique<TensorGroup>(*channel, options.parallel, *backend, config.hidden_size);
  }
  return make_decoder(config, std::move(weights), std::move(backend), std::move(group));
}

std::unique_ptr<Model> load_model(const std::filesystem::path& path, const ModelOptions& options,
                                  ThreadPool& pool) {
  if (options.parallel.ranks() > 1) return load_parallel_model(path, options, pool);
  return load_decoder(*open_weights(path, options), path, options, pool, nullptr);
}

}  // namespace tokenmill
