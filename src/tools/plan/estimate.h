#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "model/cost.h"
#include "tools/plan/split.h"

namespace tokenmill {

/// What one rank runs on.
struct Hardware {
  std::string name;
  double memory_bytes = 0;
  double bytes_per_s = 0;
  double int8_ops_per_s = 0;
  double float_ops_per_s = 0;
  double link_bytes_per_s = 1.25e9;  ///< To other ranks, each way. Default: 10 Gbit/s Ethernet.
  double link_latency_s = 25e-6;
};

/// Makers' peak figures: dense, and for floats 16-bit products with 32-bit sums.
const std::vector<Hardware>& hardware_presets();

struct Workload {
  int prompt_tokens = 512;
  int output_tokens = 128;
};

enum class Resource : uint8_t { bandwidth, arithmetic, link };

/// A speed that cannot be passed at one token per stream and step.
struct SpeedLimit {
  double tokens_per_s = 0;
  Resource bound_by = Resource::bandwidth;
};

struct Target {
  double tokens_per_s = 0;  ///< Of output.
  double first_token_s = std::numeric_limits<double>::infinity();
  double inter_token_s = std::numeric_limits<double>::infinity();
  double efficiency = 1;  ///< The share of its limits that a replica is taken to reach.
};

/// Replicas that reach a target together. Without any, the times are those of a single stream.
struct Fleet {
  int64_t replicas = 0;  ///< Zero if no stream fits, or even one is too slow.
  int64_t streams = 0;   ///< On each.
  double first_token_s = 0;
  double inter_token_s = 0;
};

/// What a target would take.
struct TargetNeeds {
  double one_user_bytes_per_s = 0;
  double one_user_ops_per_s = 0;
  double one_user_factor = 0;  ///< How many times faster the hardware would have to be.
  Fleet fleet;                 ///< Summed over users: the fewest replicas, and then streams.
};

/// A roofline for one replica: work takes as long as the slower of reading its bytes and doing its
/// arithmetic, plus its time on the links.
class Estimate {
 public:
  Estimate(const ModelCost& model, Hardware hardware, Workload workload, Split split = {})
      : model_(model), hardware_(std::move(hardware)), workload_(workload), split_(split) {}

  /// In whole blocks, at the stream's full length.
  double kv_bytes_per_stream() const;
  /// On the rank that needs the most.
  double memory_bytes(int64_t streams) const;
  int64_t max_streams() const;

  /// Prompt tokens.
  SpeedLimit prefill() const;
  /// Output tokens summed over streams, at their mean length.
  SpeedLimit decode(int64_t streams) const;
  /// The same with the prompts' time included, as a server's throughput is quoted.
  SpeedLimit serving(int64_t streams) const;

  TargetNeeds needs(const Target& target) const;

 private:
  struct Step {
    double tokens;  ///< That count towards the speed, and choose which experts are read.
    double rows;
    double logit_rows;
    double cache_bytes;
    Operations operations;
  };

  double mean_context() const { return workload_.prompt_tokens + workload_.output_tokens / 2.0; }
  Operations decode_operations() const;
  Operations prefill_operations() const;
  double link_seconds(double rows) const;
  SpeedLimit limit_in_parts(const Step& step, int parts) const;
  SpeedLimit limit(const Step& step) const;
  Fleet fleet_for(const Target& target) const;

  ModelCost model_;
  Hardware hardware_;
  Workload workload_;
  Split split_;
};

}  // namespace tokenmill
