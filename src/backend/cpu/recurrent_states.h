#pragma once

#include <vector>

#include "backend/backend.h"
#include "backend/cpu/block_memory.h"
#include "backend/cpu/kernels.h"
#include "base/arena.h"

namespace tokenmill::cpu {

/// How one sequence's recurrent state lies in its blocks: first the panels of every layer's and
/// value head's matrix, and then, from a new block on, a ring of records for every layer and
/// bundle. No panel or record spans two blocks.
///
/// A bundle is the value heads of one key head, or a few of them if there are many. A record is
/// what one position gives one bundle, before the convolution: the query, the key, the values of
/// each of its heads, and then those heads' strengths and decays.
class StateLayout {
 public:
  /// The least that a block can be.
  static size_t least_block_bytes(const AttentionShape& shape);

  StateLayout(const AttentionShape& shape, size_t block_bytes);

  int blocks() const;

  /// Where a piece is, in the state's list of blocks and within its block.
  struct Place {
    int block;
    size_t offset;
  };

  Place panel(int layer, int value_head, int index) const;
  Place record(int layer, int bundle, int position) const;

 private:
  RecurrentShape shape_;
  int layers_;
  int block_panels_;
  int block_records_;
  int panel_blocks_;
};

/// A recurrent layer's activations, one row for each of the batch's, and its weights. What its kind
/// lacks is null.
struct RecurrentCall {
  const Batch& batch;
  int layer;
  const float* channels;
  const float* gates;
  const float* strengths;
  const float* decays;
  const float* decay_rates;
  const float* decay_biases;
  const float* convolution;
  NormWeights output_norm;
  float* output;
  const float* convolution_bias = nullptr;
  const float* skips = nullptr;
};

/// The recurrent states in a pool of blocks. A task takes one bundle of one sequence through all of
/// the step's positions; it shares nothing with any other task.
class RecurrentStates {
 public:
  RecurrentStates(const AttentionShape& shape, BlockMemory blocks, const Kernels& kernels,
                  ThreadPool& pool, Arena& arena);

  void advance(const RecurrentCall& call);

  /// What advance() has to read and write, and to compute.
  double bytes_moved(const Batch& batch) const;
  double float_ops(const Batch& batch) const;

 private:
  class Task;

  struct Scratch {
    float* taps;       ///< [tap] and then the biases, each laid out as a record.
    float* records;    ///< A run of positions, after the conv_width - 1 before it.
    float* convolved;  ///< The run's records again.
    float* outputs;    ///< [position][value dimension], for one value head.
    float* panel;      ///< The state past the target's point, which is not kept.
  };

  RecurrentShape shape_;
  StateLayout layout_;
  BlockMemory blocks_;
  RecurrentKernels kernels_;
  ThreadPool& pool_;
  const float* empty_panel_;
  std::vector<Scratch> scratch_;  ///< For each worker.
};

}  // namespace tokenmill::cpu
