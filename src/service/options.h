#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "engine/options.h"
#include "service/adapter_options.h"
#include "service/cascade_rule.h"
#include "service/request.h"

namespace tokenmill {

struct AdmissionOptions {
  int max_queued = 2048;                    ///< Sequences that may wait for one model.
  size_t memory_bytes = size_t{512} << 20;  ///< What open requests may hold, outside the KV cache.
  int requests_per_minute = 0;              ///< Per key; 0 is unlimited.
  int tokens_per_minute = 0;                ///< Per key, read and generated; 0 is unlimited.
};

struct MediaOptions {
  std::vector<std::string> allowed_domains;   ///< URLs are fetched from these hosts alone.
  int max_images = 64;                        ///< In one request.
  size_t max_image_bytes = size_t{32} << 20;  ///< Of one file.
  int64_t max_image_pixels = 128'000'000;     ///< Of one image, as its header states them.
  double fetch_timeout = 30;                  ///< Seconds for all of a request's URLs.
};

struct GenerationOptions {
  /// Turns a model's own sampling defaults into the server's.
  SamplingParams defaults(const SamplingParams& own) const {
    return overrides.applied_to(model_defaults ? own : SamplingParams());
  }

  SamplingOverrides overrides;
  bool model_defaults = true;
  std::shared_ptr<const Json> chat_template_kwargs;  ///< An object of defaults, or null.
  bool special_tokens_in_messages = false;
  bool keys_share_prefixes = false;  ///< A hit tells a key what another has sent.
  MediaOptions media;
};

struct ServedModel {
  std::vector<std::string> names;  ///< The first labels replies and metrics.
  RuntimeOptions runtime;
};

/// A name that stands for two served models.
struct CascadeOptions {
  std::string name;
  std::string small;
  std::string large;
  double threshold = 0;  ///< A lower confidence sends a request to the large model.
  int opening_tokens = kDefaultOpeningTokens;
};

/// For a service that loads the machine's models on demand.
struct PoolOptions {
  RuntimeOptions runtime;              ///< For every model.
  std::optional<size_t> memory_bytes;  ///< For all of them. Default: what is free.
  double keep_alive = 300;             ///< Seconds that an idle one stays. Negative is for good.
};

struct ServiceOptions {
  /// For the callers inside this process, who have no keys and are never refused for load.
  static ServiceOptions local(ServedModel model, const GenerationOptions& generation = {});

  std::vector<ServedModel> models;  ///< The first answers requests that name none.
  std::vector<CascadeOptions> cascades;
  std::optional<PoolOptions> pool;  ///< In place of those two.
  int keys = 0;                     ///< Each is a tenant.
  int max_open_requests = std::numeric_limits<int>::max();
  AdmissionOptions admission;
  GenerationOptions generation;
  bool log_versions = true;
  AdapterOptions adapters;
};

}  // namespace tokenmill
