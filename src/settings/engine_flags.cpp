#include "settings/engine_flags.h"

#include <filesystem>

#include "backend/cuda/cuda_backend.h"
#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "settings/foreign_flags.h"
#include "settings/gpu_steps.h"
#include "settings/names.h"

namespace tokenmill {
namespace {

constexpr size_t kMaxTemplateFileBytes = 1 << 20;
constexpr int kMaxThreadsFlag = 1024;

std::string template_source(const std::string& text) {
  std::error_code ignored;
  const bool is_source = text.find_first_of("{}\n") != std::string::npos;
  if (is_source && !std::filesystem::exists(text, ignored)) return text;
  std::string source = read_file(text, kMaxTemplateFileBytes);
  if (source.starts_with("\xEF\xBB\xBF")) source.erase(0, 3);
  return source;
}

/// Makes `flag` answer some more words by calling `handle`, which may throw or return a word that
/// the flag knows.
Flag& also_accept(Flag& flag, std::vector<std::string> prefixes,
                  std::string (*handle)(const std::string& word)) {
  flag.set = [prefixes = std::move(prefixes), handle, set = flag.set](const std::string& text) {
    const std::string word = lowercase(trimmed(text));
    for (const std::string& prefix : prefixes) {
      if (word.starts_with(prefix)) return set(handle(std::string(leading_name(word))));
    }
    set(text);
  };
  return flag;
}

/// --device, and the flags that matter only on a GPU.
void add_device_flags(Flags& flags, BackendOptions& options) {
  Flag& device = flags.add_choice(
      "device", options.device,
      {{"auto", Device::cpu},
       {"cpu", Device::cpu},
       {"cuda", Device::cuda},
       {"reference", Device::reference}},
      "auto is cpu; cuda is untested on hardware; reference is a slow, plain fp32 implementation");
  device.set = [&options, set = device.set](const std::string& text) {
    set(lowercase(trimmed(text)) == "gpu" ? "cuda" : text);
    // Before a model is downloaded for nothing.
    if (options.device == Device::cuda) require_cuda_build();
  };
  flags
      .add("gpu-memory-utilization", options.gpu.memory_utilization,
           "With --device cuda: the KV cache grows until this share of the GPU's memory is in use")
      .range(0.01, 1);
  flags
      .add_custom("batch-invariant", "Changes nothing: answers never depend on the load",
                  [](const std::string& text) { parse_switch(text); })
      .arity = Flag::Arity::none;
  flags
      .add_custom("enforce-eager", "With --device cuda: launch every kernel, and replay no graphs",
                  [&options](const std::string& text) { options.gpu.graphs = !parse_switch(text); })
      .arity = Flag::Arity::none;
}

void add_loading_flags(Flags& flags, ModelOptions& options) {
  add_quantization_flag(flags, options.quantization);
  also_accept(
      flags.add_choice("load-format", options.random_weights, {{"auto", false}, {"dummy", true}},
                       "dummy makes random weights from the model's configuration"),
      {"safetensors", "gguf", "hf"}, [](const std::string&) { return std::string("auto"); });
  add_device_flags(flags, options.backend);
  also_accept(
      flags.add_choice("kv-cache-dtype", options.backend.kv_type,
                       {{"auto", KvType::automatic},
                        {"f32", KvType::f32},
                        {"f16", KvType::f16},
                        {"int8", KvType::int8}},
                       "How keys and values are stored; auto follows the precision of the weights"),
      {"fp8", "fp16", "float16", "bf16", "bfloat16"}, [](const std::string& word) {
        std::string stored = word.starts_with("fp8") ? "int8" : "f16";
        log_info("--kv-cache-dtype {}: keys and values are stored as {}", word, stored);
        return stored;
      });
}

void add_scheduling_flags(Flags& flags, EngineOptions& options) {
  Flag& length = flags.add_token_count(
      "max-model-len", options.max_model_len,
      "Longest prompt plus output, as 4096 or 32K (default: the model's, or what memory allows)");
  length.set = [set = length.set](const std::string& text) {
    if (text != "-1" && lowercase(text) != "auto") set(text);
  };
  flags.add_size("kv-cache-memory-bytes", options.kv_cache_bytes,
                 "Size of the KV cache, as 512MiB or 4G (default: from the available memory)");
  flags.add("max-num-seqs", options.max_num_seqs, "Most sequences that run at once")
      .range(1, 65536);
  flags
      .add_token_count("max-num-batched-tokens", options.max_num_batched_tokens,
                       "Most tokens in one step")
      .range(1, 1 << 20);
  flags.add("enable-prefix-caching", options.prefix_caching, "Reuse the KV of repeated prefixes");
  flags
      .add("prefix-cache-dir", options.disk_cache.folder,
           "Keep prefixes in this folder too, for restarts and replicas; it holds what users wrote")
      .value("FOLDER");
  flags
      .add_size("prefix-cache-disk-bytes", options.disk_cache.bytes,
                "Most that --prefix-cache-dir may hold")
      .default_text = "16GiB";
  flags
      .add("inter-token-budget-ms", options.inter_token_budget_ms,
           "While others decode, cut prefill so that a step takes about this long; 0 turns it off")
      .range(0);
}

void add_image_encoder_flags(Flags& flags, RuntimeOptions& options) {
  static constexpr double kMostCacheGib = 1024;
  flags
      .add_custom("mm-processor-kwargs",
                  R"(Replaces settings of the model's image processor: {"max_pixels": 1000000})",
                  [&options](const std::string& text) {
                    if (!parse_json(text, "the value").is_object())
                      fail<UsageError>("expected a JSON object");
                    options.processor_settings = text;
                  })
      .value("JSON");
  size_t& bytes = options.engine.image_cache_bytes;
  flags
      .add_custom("mm-processor-cache-gb", "Memory for the encodings of recent images",
                  [&bytes](const std::string& text) {
                    const auto gib = parse_number<double>(text);
                    if (!(gib >= 0 && gib <= kMostCacheGib))
                      fail<UsageError>("expected 0 to {}", kMostCacheGib);
                    bytes = static_cast<size_t>(gib * (1 << 30));
                  })
      .value("X")
      .default_text = fmt::format("{}", static_cast<double>(bytes) / (1 << 30));
}

}  // namespace

void add_parallel_flags(Flags& flags, ParallelSizes& sizes) {
  constexpr int kMaxParallelSize = 1024;
  flags
      .add("tensor-parallel-size,tp", sizes.tensor,
           "Ranks that each hold a slice of every layer; threads here, or started by mpirun")
      .range(1, kMaxParallelSize);
  flags.add("pipeline-parallel-size,pp", sizes.pipeline, "Stages that each hold some of the layers")
      .range(1, kMaxParallelSize);
}

Flag& add_model_flags(Flags& flags, std::string& model, std::string& revision) {
  const std::string outer = flags.group("Model");
  Flag& flag = flags.add(
      "model", model, "A short name, a Hugging Face id or address, a model folder or a GGUF file");
  flags.add("revision", revision, "Branch, tag or commit of a Hugging Face model").value("NAME");
  flags.group(outer);
  return flag.positional().value("MODEL");
}

void add_quantization_flag(Flags& flags, Quantization& quantization) {
  Flag& flag = flags.add_choice(
      "quantization,q", quantization,
      {{"none", Quantization::none},
       {"int8", Quantization::int8},
       {"int4", Quantization::int4},
       {"fp8", Quantization::fp8},
       {"awq", Quantization::awq},
       {"gptq", Quantization::gptq},
       {"compressed-tensors", Quantization::compressed_tensors}},
      "Quantize floating-point weights while loading, or require that kind of checkpoint");
  // vLLM also takes the names of its kernels, such as awq_marlin.
  also_accept(flag, {"awq_", "gptq_", "gguf", "compressed_", "modelopt", "mxfp4"},
              [](const std::string& word) {
                if (word.starts_with("compressed")) return std::string("compressed-tensors");
                // These are known by their files.
                const bool needs_no_flag =
                    word == "gguf" || word == "mxfp4" || word.starts_with("modelopt");
                return needs_no_flag ? "none" : word.substr(0, word.find('_'));
              });
  also_accept(flag, {"bitsandbytes"}, [](const std::string& word) -> std::string {
    fail<UsageError>("{} is not supported; use int8 or int4 on unquantized weights, or a GGUF",
                     word);
  });
}

void add_chat_template_flag(Flags& flags, std::optional<std::string>& source) {
  flags
      .add_custom("chat-template",
                  "Jinja file, or Jinja source, that replaces the model's template",
                  [&source](const std::string& text) { source = template_source(text); })
      .value("FILE");
}

Flag& add_engine_flags(Flags& flags, RuntimeOptions& options) {
  Flag& model = add_model_flags(flags, options.model, options.revision);
  const std::string outer = flags.group("Model");
  add_chat_template_flag(flags, options.chat_template);
  add_loading_flags(flags, options.loading);
  flags.group("Engine");
  flags
      .add("threads", options.threads,
           "Compute threads (default: the physical cores that affinity and cgroups allow)")
      .range(1, kMaxThreadsFlag);
  add_parallel_flags(flags, options.loading.parallel);
  add_scheduling_flags(flags, options.engine);
  size_steps_by_device(flags, options);
  add_speculation_flags(flags, options);
  flags.group("Images");
  add_image_encoder_flags(flags, options);
  flags.group(outer);
  add_vllm_flags(flags);
  add_llama_cpp_flags(flags);
  return model;
}

}  // namespace tokenmill
