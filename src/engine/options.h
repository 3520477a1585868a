#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/token.h"
#include "engine/draft_counts.h"
#include "model/load.h"

namespace tokenmill {

/// No setting here changes an output.
struct SpeculationOptions {
  bool enabled = true;
  bool suffix_store = true;  ///< Match against earlier requests too, not only the sequence itself.
  bool recycling = true;
  int max_draft_tokens = kMaxDraftTokens;
  bool always_draft = false;  ///< Ignore the cost, so that nothing depends on timing.
  bool model_only = false;    ///< The draft model or head chooses every token of a draft.
  bool branches = true;       ///< A draft may have a second guess for one position.
};

/// The drafter that has weights.
struct DraftModelOptions {
  enum class Method : uint8_t {
    none,
    /// Whatever `model` is. Without one: the target's MTP layer, or else a sibling, or else none.
    automatic,
    mtp,
    eagle3,
    dflash,
  };

  Method method = Method::automatic;
  std::string model;
  std::string revision = "main";
  Quantization quantization = Quantization::int4;  ///< Of floating-point weights.
};

/// The pace at which a KV pool of the default size follows the free memory.
struct MemoryTimes {
  std::chrono::milliseconds busy_interval{100};  ///< Between readings.
  std::chrono::milliseconds idle_interval{500};
  /// Agents and chats come back within minutes, and should still find their prefix.
  std::chrono::milliseconds idle_release = std::chrono::minutes(10);
  /// How long a request that runs alone waits for memory before it fails.
  std::chrono::milliseconds patience = std::chrono::seconds(30);
};

struct DiskCacheOptions {
  std::filesystem::path folder;     ///< Empty for no prefix cache on disk.
  size_t bytes = size_t{16} << 30;  ///< For all that is in the folder, whoever wrote it.
  /// How far the disk may fall behind before requests stop waiting for it. It then rests fifteen
  /// times as long, and at a stop the last writes get five times as long.
  std::chrono::milliseconds patience = std::chrono::seconds(2);
};

struct EngineOptions {
  std::optional<int> max_model_len;      ///< Default: the model's, or what memory allows if less.
  std::optional<size_t> kv_cache_bytes;  ///< Default: sized from the available memory.
  double memory_share = 1;  ///< Scales the default KV pool, for engines that share a machine.
  /// For the weights, a drafter, the steps and the KV pool, which by default gets all that is left.
  std::optional<size_t> memory_limit;
  int max_num_seqs = 256;
  int max_num_batched_tokens = 512;
  // Whether each of those two is only a ceiling, under which the free memory decides.
  bool fits_num_seqs = false;
  bool fits_batched_tokens = false;
  bool prefix_caching = true;
  DiskCacheOptions disk_cache;
  size_t image_cache_bytes = size_t{256} << 20;  ///< For the rows of recent images.
  /// While other requests are decoding, prefill is cut so that a step takes about this long.
  /// Zero turns it off.
  int inter_token_budget_ms = 500;
  SpeculationOptions speculation;
  MemoryTimes memory_times;
  std::vector<TokenId> suppressed_tokens;  ///< Never drawn, whatever a request's bias for them.
};

/// Everything that says which model to load and how: the engine flags.
struct RuntimeOptions {
  std::string model;  ///< A Hugging Face id, a model folder or a GGUF file.
  std::string revision = "main";
  std::optional<int> threads;
  std::optional<std::string> chat_template;  ///< Jinja source that replaces the model's.
  std::string processor_settings = "{}";  ///< A JSON object that overrides the image processor's.
  ModelOptions loading;
  EngineOptions engine;
  DraftModelOptions draft;
};

}  // namespace tokenmill
