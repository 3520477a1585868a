#pragma once

#include <vector>

#include "backend/backend.h"
#include "backend/cpu/block_memory.h"
#include "backend/cpu/kernels.h"
#include "base/arena.h"

namespace tokenmill::cpu {

/// A layer's activations, one row for each of the batch's.
struct AttentionRows {
  float* queries;
  float* keys;
  float* values;
  const float* rotations;
  int rotations_stride;
  NormWeights query_norm;
  NormWeights key_norm;
};

/// The keys and values in a pool of blocks, and the splitting of attention over them between
/// threads.
class PagedAttention {
 public:
  struct Limits {
    int rows;
    int context;
  };

  /// The least that a block can be.
  static size_t block_bytes(const AttentionShape& shape, KvType type);

  /// For the groups of one of the shape's layouts.
  PagedAttention(const AttentionShape& shape, int layout, KvType type, BlockMemory blocks,
                 const Limits& limits, const Kernels& kernels, ThreadPool& pool, Arena& arena);

  /// One layer's attention over a batch.
  struct Call {
    const Batch& batch;
    const Attention& layer;
    const float* queries;
    const float* gates;
    const float* sinks;
    float* output;
  };

  void rotate_and_store(const Batch& batch, const Attention& layer, const AttentionRows& rows);
  void attend(const Call& call, bool logit_rows_only);

  /// What the last attend() had to read and compute.
  double bytes_read() const;
  double operations() const;

 private:
  std::byte* first_page(int layer, int head) const;

  /// Rows [first, end) of a sequence against all that they can see.
  AttentionTask make_task(const Call& call, const Batch::Sequence& sequence, int head, int first,
                          int end) const;
  void list_sequence(const Call& call, const Batch::Sequence& sequence, bool logit_rows_only);

  /// Lists as many of the sequences, from the first on, as can read a common prefix together.
  size_t list_prefix_sharers(const Call& call, std::span<const Batch::Sequence> sequences);
  float* take_partials(size_t count);
  void split_long_tasks();

  HeadLayout shape_;
  KvPage page_;
  BlockMemory blocks_;
  int group_;
  int task_tokens_;
  AttentionKernels kernels_;
  ThreadPool& pool_;
  std::vector<float*> scratch_;  ///< For each worker.
  std::span<float> partials_;
  size_t partials_taken_ = 0;
  std::vector<AttentionTask> tasks_;
  std::vector<AttentionTask> merges_;
};

}  // namespace tokenmill::cpu
