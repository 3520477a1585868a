#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "comm/communicator.h"
#include "model/decoder.h"
#include "model/parallel/orders.h"

namespace tokenmill {

/// Into how many parts a pipeline cuts a step. More parts keep more stages busy, but each costs
/// another pass over the weights, which takes as long as computing `rows_per_pass` rows.
int pipeline_parts(int rows, int stages, int rows_per_pass);

/// A rank's shard, and its place in the pipeline. Rank 0 has one like any other.
class Rank {
 public:
  /// `channel` and `pool` must outlive it.
  Rank(const std::filesystem::path& path, const ModelOptions& options, ThreadPool& pool,
       Communicator& channel);

  Decoder& decoder() const { return *decoder_; }
  ParallelSizes sizes() const { return sizes_; }
  LoadReport report() const;

  /// This rank's share of its host's or its GPU's.
  size_t free_bytes() const;
  std::optional<MemoryLevel> host_memory() const;
  size_t workspace_bytes(const ModelLimits& limits) const;
  /// `slices` has the width of each of the first stage's slices of the vocabulary.
  void reserve(const ModelLimits& limits, const CacheLayout& layout, std::vector<int> slices);

  /// Takes each part of the batch from the stage before and hands it to the next, so that several
  /// are in flight. The rows that give logits end up on the first stage, which has the head.
  void forward(const Batch& batch);

  /// On the first stage's devices: Model::queue_logits(), whose whole rows only rank 0 gets.
  std::optional<BufferId> queue_logits(int first, int count);

 private:
  bool gathers_logits() const;
  void run_part(Slice rows, const Batch& batch);
  void return_logit_rows();
  /// The rank with this one's slice on another stage.
  int counterpart(int stage) const;

  Communicator& channel_;
  ParallelSizes sizes_;
  int stage_;
  size_t checkpoint_bytes_ = 0;
  std::unique_ptr<Decoder> decoder_;
  size_t width_ = 0;
  CacheLayout layout_;
  Batch part_;
  std::vector<float> arriving_;
  std::vector<float> logit_rows_;
  std::vector<int> slices_;
  std::optional<BufferId> whole_logits_;
};

}  // namespace tokenmill
