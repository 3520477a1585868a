#pragma once

#include <string>

#include "model/checkpoint/checkpoint.h"

namespace tokenmill {

/// How many ways a model is cut: within each layer, and between layers.
struct ParallelSizes {
  int tensor = 1;
  int pipeline = 1;

  int ranks() const { return tensor * pipeline; }
  /// The ranks of one stage are neighbours, so that they can share a host.
  int stage_of(int rank) const { return rank / tensor; }
  int member_of(int rank) const { return rank % tensor; }
};

struct Slice {
  int first = 0;
  int count = 0;

  int end() const { return first + count; }
  bool contains(int index) const { return index >= first && index < end(); }
};

/// The part of a model that one rank holds. The first stage also holds its slice of the embeddings
/// and of the head, which are often one matrix.
struct Shard {
  Slice layers;
  Slice vocabulary;
  Slice heads;
  Slice kv_heads;
  Slice recurrent_heads;  ///< Key heads, each with its value heads.
  Slice inner;            ///< Of the MLP.
  Slice experts;
  Slice shared_inner;  ///< Of the shared expert.

  bool is_first_stage() const { return layers.first == 0; }
};

Shard whole_shard(const ModelConfig& config);
/// One whole layer, and none of the vocabulary.
Shard layer_shard(const ModelConfig& config, int layer);

/// Such as "layers 0-15, heads 16-31".
std::string describe(const Shard& shard);

/// Deals a model out as evenly as its heads and quantization blocks allow. With more ranks than KV
/// heads, several ranks hold the same one and divide its query heads.
class ShardPlan {
 public:
  /// `rounded` says that floating-point weights will be quantized while they load. A size that
  /// cannot work is a UsageError that names those that can.
  ShardPlan(const Checkpoint& checkpoint, bool rounded, ParallelSizes sizes);

  Shard shard(int rank) const;

 private:
  void find_units(const Checkpoint& checkpoint, bool rounded);
  void check_tensor_size() const;
  void deal_heads(int member, Shard& shard) const;

  ModelConfig config_;
  ParallelSizes sizes_;
  // What must stay together, or 0 if the model has no such layer or it is not divided.
  int head_unit_ = 0;
  int kv_head_unit_ = 0;
  int recurrent_unit_ = 0;
  int inner_unit_ = 0;
  int shared_unit_ = 0;
};

}  // namespace tokenmill
