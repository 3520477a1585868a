#pragma once

#include <optional>
#include <vector>

#include "backend/backend.h"
#include "comm/nccl_group.h"
#include "comm/ordered_sum.h"
#include "model/shard.h"

namespace tokenmill {

/// The ranks that hold slices of the same layers. Each has the whole residual, and computes a part
/// of what every block adds to it. All of them must make the same calls.
class TensorGroup {
 public:
  /// `channel` and `backend` must outlive it.
  TensorGroup(Communicator& channel, ParallelSizes sizes, Backend& backend, int width);
  TensorGroup(const TensorGroup&) = delete;
  TensorGroup& operator=(const TensorGroup&) = delete;
  ~TensorGroup();

  size_t workspace_bytes(int rows) const;
  /// `batch` is an empty one with room for any step.
  void reserve(int rows, Batch batch);

  /// Backend::embed() where this rank's `table` has only some of the tokens.
  void embed(const Batch& batch, MatrixId table, Slice tokens, BufferId output);

  /// The first rows become the sum of all ranks', in order of rank.
  void sum(BufferId part, int rows);

  bool is_first() const { return channel_.placement().rank == first_rank_; }

  /// The first rows become those that the group's first rank has. Only on the host.
  void copy_from_first(BufferId id, int rows);

 private:
  void clear_other_rows(const Batch& batch, Slice tokens, BufferId id);

  Communicator& channel_;
  Backend& backend_;
  int first_rank_;
  int ranks_;
  int width_;
  Batch own_tokens_;
  std::optional<OrderedSum> host_sum_;
  std::optional<NcclGroup> nccl_;
  std::vector<float> is_own_;  ///< On a device: 1 for each row whose token this rank has, else 0.
  BufferId is_own_buffer_{};
};

}  // namespace tokenmill
