#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/panel_layout.h"
#include "backend/op_shapes.h"
#include "backend/options.h"
#include "base/batch.h"

namespace tokenmill::cpu {

/// Panels that a product walks in step. Hardware prefetchers follow each as a stream of its own,
/// and four draw half as much again from memory as one does, with or without software prefetches.
inline constexpr int kPanelStreams = 4;

/// Rows that pass over the weights together: enough to pay for unpacking and memory traffic, and
/// few enough that their inputs stay in the cache. Integer inputs are a quarter of the size.
inline constexpr int kChunkRows = 72;
inline constexpr int kMaxChunkRows = 128;

struct PanelSet {
  const std::byte* first;
  size_t stride;  ///< Bytes from one of the panels to the next.
  int count;      ///< Up to kPanelStreams.
  int blocks;
  int scaled_blocks;  ///< As in PackedMatrix.
};

/// The product for one weight type.
struct ProductKernels {
  /// What 32 inputs of one row become, or for a rotated type a group of them. Prepared rows are
  /// laid out [block or group][row].
  int input_bytes;

  /// The most rows that should pass over the weights together; up to kMaxChunkRows.
  int chunk_rows;

  /// Converts one row of `count` values. `prepared` points at that row's first block.
  void (*prepare)(const float* values, int count, std::byte* prepared, int rows);

  /// Writes sums[panel][row][kPanelOutputs], which is 64-byte aligned and has room for
  /// kPanelStreams panels.
  void (*multiply)(PanelSet panels, const std::byte* prepared, int rows, float* sums);
};

/// Where a panel's sums go.
struct PanelOutput {
  float* values;
  size_t row_stride;
  int rows;
  int columns;
};

/// RMS normalisation, or layer normalisation if there is a bias; none if `weight` is null.
struct NormWeights {
  const float* weight = nullptr;
  float epsilon = 0;
  const float* bias = nullptr;
};

/// For each row of a panel's sums, the output row that it is added to and its factor.
struct WeightedRows {
  const int32_t* targets;
  const float* weights;
};

/// The most rows that pass over an adapter's weights together.
inline constexpr int kLowRankRows = 6;

/// Rows of floats times panels of one of an adapter's factors, which are fp16 as [depth][16].
struct LowRankProduct {
  const uint16_t* weights;
  ptrdiff_t panel_stride;
  int panels;
  int depth;  ///< Even.
  const float* inputs;
  int input_stride;
  int rows;
};

/// Some rows of sums[panel][row][kPanelOutputs], which has `rows` rows from `first_row` on.
struct ScatteredSums {
  float* sums;
  int rows;
  int first_row;
  const int32_t* numbers;
};

/// Attention walks a sequence in chunks of this many positions, counted from position 0, and merges
/// them in order. That fixed order is what makes prefill and decode agree bit for bit.
inline constexpr int kChunkTokens = 256;

/// One head's share of a KV block: keys as [dimension][token], then values as
/// [16 dimensions][token][dimension], so both are panels. With int8 they are planes, of four
/// dimensions of the keys or four tokens of the values, and each ends in a scale per token.
/// A latent page, which is fp16, has the keys alone, and its `values_at` is 0.
struct KvPage {
  int head_dim;
  int padded_dim;
  int values_at;
  int bytes;
};

constexpr KvPage kv_page(KvType type, int head_dim, bool is_latent) {
  const int padded_dim = round_up(head_dim, kPanelOutputs);
  const int half = kBlockTokens * kv_vector_bytes(type, padded_dim);
  return {head_dim, padded_dim, is_latent ? 0 : half, is_latent ? half : 2 * half};
}

/// A chunk's result for one query: weighted values, then the greatest score and the weights' sum.
constexpr int partial_floats(const KvPage& page) {
  return page.padded_dim + kPanelOutputs;
}

/// One token of one KV head, with the `group` query heads that share it.
struct RotationTask {
  KvPage page;
  std::byte* page_data;
  int slot;
  int group;
  float* queries;
  float* key;  ///< Null if there is nothing to store.
  float* value;
  const float* rotations;
  int rotated_pairs;
  int first_rotated;
  bool adjacent_pairs;
  NormWeights query_norm;
  NormWeights key_norm;
};

/// Consecutive tokens of one sequence against one KV head. Its queries are [token][group].
struct AttentionTask {
  KvPage page;
  const std::byte* pages;  ///< This layer's and head's page of block 0.
  size_t block_stride;
  const BlockId* blocks;
  const float* queries;
  const float* gates;  ///< Null if there are none.
  float* output;
  int token_stride;  ///< Of the three above.
  int group;
  int tokens;
  int first_position;
  int window;   ///< Never 0: without a window, long enough to reach position 0.
  float scale;  ///< For scores in base 2, as is the cap.
  float softcap;
  const float* sinks;  ///< One for each of the group, or null.
  int first_chunk;
  int end_chunk;
  /// If set, receives [chunk][query] results for merge(), and `output` is left alone.
  float* partials;
  int partial_queries;  ///< Queries per chunk there; more than the task's if others share it.
  int first_partial_chunk;
  const int32_t* horizons;  ///< Of its tokens, or null if they see nothing after themselves.
  int ahead;
};

/// The most queries that a kernel scores at once.
inline constexpr int kMaxTileQueries = 16;

constexpr size_t attention_scratch_floats(const KvPage& page, size_t queries) {
  const size_t latent_values = page.values_at == 0 ? kChunkTokens * page.padded_dim / 2 : 0;
  return (2 * queries + kMaxTileQueries) * partial_floats(page) + kMaxTileQueries * kChunkTokens +
         latent_values;
}

struct AttentionKernels {
  void (*rotate_and_store)(const RotationTask& task);
  void (*attend)(const AttentionTask& task, float* scratch);

  /// Folds the partials of all the chunks that the task's queries see into its output.
  void (*merge)(const AttentionTask& task, float* scratch);
};

/// One position's causal convolution over a query, a key and values, and what the kind of layer
/// does to them next: SiLU, and for the delta rule the lengths of the query and the key.
struct ConvolutionTask {
  RecurrentShape::Kind kind;
  const float* inputs;  ///< [position][channel], the oldest position first.
  const float* taps;    ///< The same, and then the biases.
  int stride;           ///< Of both.
  int width;
  int channels;
  int key_dim;
  float* output;
};

/// One position of one value head.
struct RecurrentStep {
  const float* query;
  const float* key;
  const float* value;
  float* output;
  float decay;
  float strength;
  float skip;  ///< Only in Mamba-2.
};

/// Sixteen value dimensions of one head's state, as [key dimension][value dimension]. No
/// recurrence mixes value dimensions, so a panel can take many steps while it is in the cache.
struct StatePanel {
  const float* source;
  float* target;          ///< May be the source.
  const float* upcoming;  ///< The panel to prefetch.
  int key_dim;
  int first_column;
  int columns;
};

struct RecurrentKernels {
  void (*convolve)(const ConvolutionTask& task);
  void (*advance_delta_rule)(const StatePanel& panel, const RecurrentStep* steps, int count);
  void (*advance_mamba)(const StatePanel& panel, const RecurrentStep* steps, int count);

  /// output = norm(values) * silu(gates).
  void (*gate)(const float* values, const float* gates, int count, NormWeights norm, float* output);
};

/// Everything that is compiled once per instruction set.
struct Kernels {
  const char* name;
  ProductKernels (*product)(DType type);
  AttentionKernels (*attention)(KvType type);
  RecurrentKernels recurrent;

  /// rotate_row() of values * factors.
  void (*rotate)(const float* values, const float* factors, int count, float* output);
  void (*normalise)(const float* values, int count, NormWeights norm, float* output);
  /// output += factor * norm(values).
  void (*add)(const float* values, int count, NormWeights norm, float factor, float* output);
  void (*scale)(float* values, int count, float factor, float softcap);
  void (*multiply)(const float* factors, int count, float* values);
  void (*clamp)(const float* values, int count, float low, float high, float* output);

  void (*add_bias)(const float* bias, const PanelOutput& shape, float* sums);
  void (*activate)(Activation activation, int rows, float* sums);
  void (*store)(const float* sums, bool accumulate, const PanelOutput& output);
  void (*store_gated)(const float* gate, const float* up, Activation activation,
                      const PanelOutput& output);
  void (*add_weighted)(const float* sums, WeightedRows rows, const PanelOutput& output);

  /// output[row][panel][kPanelOutputs] = scale * product.
  void (*shrink)(const LowRankProduct& product, float scale, float* output, int output_stride);
  /// Adds the product's rows to those sums.
  void (*expand)(const LowRankProduct& product, ScatteredSums targets);

  // Probes of the machine's limits. The arithmetic ones return the operations they did.
  void (*read_memory)(const std::byte* data, size_t size);
  double (*repeat_integer_products)(int rounds);
  double (*repeat_float_products)(int rounds);
};

}  // namespace tokenmill::cpu
