#pragma once

#include <deque>

#include "backend/cuda/context.h"
#include "backend/cuda/kernels/rotate.h"
#include "backend/cuda/kv_pages.h"

namespace tokenmill::cuda {

/// A model's KV caches, and the ops of Backend on them.
class AttentionOps {
 public:
  explicit AttentionOps(Context& context) : context_(context) {}

  /// Fails, naming the op, if the kernels cannot do such attention.
  static void require(const AttentionShape& shape);

  size_t block_bytes(const AttentionShape& shape) const;
  size_t scratch_bytes(const AttentionShape& shape, int rows) const;

  /// Makes the next cache, and returns its blocks.
  char* allocate(const AttentionShape& shape, const KvPages::Limits& limits);

  void rotate_and_store(const Attention& attention);
  void attend(const Attention& attention, bool logit_rows_only, BufferId output);

 private:
  KvPages& pages(const Attention& attention) { return caches_[static_cast<int>(attention.cache)]; }
  const float* gates_of(const Attention& attention) const;
  void begin_attention(const CacheView& view, const Attention& attention);

  /// If the last command only finishes what `args` reads, drops it and reads its sums instead.
  void take_over_finishing(RotateArgs& args, const float* gates);

  Context& context_;
  std::deque<KvPages> caches_;
};

}  // namespace tokenmill::cuda
