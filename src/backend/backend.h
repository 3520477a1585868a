#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backend/op_shapes.h"
#include "backend/options.h"
#include "base/batch.h"
#include "base/block_range.h"
#include "base/thread_pool.h"
#include "formats/tensor.h"

namespace tokenmill {

class Accelerator;

// Handles into a back end's memory, which need not be the host's. Each kind counts from 0 in the
// order of creation, so a model can name its handles before it is loaded.
enum class MatrixId : int32_t {};
enum class VectorId : int32_t {};
enum class BufferId : int32_t {};  ///< Rows of fp32 activations.
enum class KvCacheId : int32_t {};

/// A matrix to load, and the type to hold it in: its own or, if that is floating-point, one that
/// it can be quantized to: Q8_0, Q4_0, FP8 or a rotated type.
struct MatrixSource {
  Tensor tensor;
  DType type;
  /// For a rotated type, what to multiply each input by and divide its weights by; 1 if null. It
  /// reads weights, so it is called only if no cache has the matrix.
  std::function<std::vector<float>(ThreadPool&)> smoothing = nullptr;

  std::vector<float> input_factors(ThreadPool& pool) const {
    return smoothing ? smoothing(pool) : std::vector<float>(tensor.columns, 1);
  }
};

/// Where packed matrices may be kept between starts.
struct WeightCacheFile {
  std::filesystem::path path;
  uint64_t fingerprint;  ///< Changes when the model's files do.
  bool create;           ///< Write the file even if there is none yet, and fail if that fails.
  /// For a model that is too large for memory: whether each matrix is an expert's, to be read only
  /// when it is chosen. The file is then written if there is none.
  std::vector<bool> paged = {};
};

/// The attention layers of one group.
struct HeadLayout {
  int layers;
  int heads;
  int kv_heads;
  int head_dim;
};

/// What a cache's blocks hold: either kBlockTokens positions of one group of attention layers, or a
/// part of one recurrent state.
struct AttentionShape {
  int layers;  ///< In a group.
  int heads;
  int kv_heads;
  int head_dim;
  int groups = 1;
  int recurrent_layers = 0;
  RecurrentShape recurrent;
  bool is_latent = false;  ///< A key is its own value, and is stored once.
  /// For groups whose heads differ from those above.
  std::vector<HeadLayout> other_layouts = {};

  int layouts() const { return 1 + static_cast<int>(other_layouts.size()); }
  HeadLayout layout(int index) const {
    return index == 0 ? HeadLayout{layers, heads, kv_heads, head_dim} : other_layouts[index - 1];
  }
};

/// RMSNorm, or LayerNorm if it has a bias.
struct Norm {
  VectorId weight;
  float epsilon;
  std::optional<VectorId> bias;
};

/// Rows [first_row, first_row + rows) of a buffer, normalised on the way in if `norm` is set.
struct LinearInput {
  std::string_view label;  ///< Names the op in a profile.
  BufferId buffer;
  int first_row;
  int rows;
  std::optional<Norm> norm;
};

struct Linear {
  MatrixId weight;
  std::optional<VectorId> bias;
};

struct LinearOutput {
  Linear linear;
  BufferId buffer;
  bool accumulate = false;                   ///< Add to the buffer, as a residual connection does.
  Activation activation = Activation::none;  ///< After the bias; not with `accumulate`.
  /// For a lone product: the runs of kOutputRun outputs that will be read, by number, ascending.
  /// The others may be left undefined. Empty for all.
  std::span<const int32_t> runs = {};
};

inline constexpr int kMaxLinearOutputs = 4;

/// activation(gate(x)) * up(x).
struct GatedLinear {
  Linear gate;
  Linear up;
  Activation activation = Activation::silu;
  bool is_read_once = false;  ///< If the next op is a product of the result, nothing else reads it.
};

/// Runs of a buffer's columns that lie `stride` apart, such as one part of every head.
struct Columns {
  BufferId buffer;
  int first = 0;
  int stride = 0;
};

/// Takes `runs` runs of `width` values from one row to another. They may be the same runs, but
/// must not overlap otherwise.
struct RowMap {
  enum class Mode : uint8_t {
    assign,
    add,       ///< Times `factor`.
    multiply,  ///< Without a norm, as is the next.
    scale,     ///< Multiplies by the input's first value.
    clamp,     ///< Assigns, without a norm, the nearest value within `bounds`.
  };

  Columns input;
  Columns output;
  int width;
  int runs = 1;
  Mode mode = Mode::assign;
  std::optional<float> epsilon = {};  ///< If set, each run of the input passes an RMSNorm.
  /// That norm's, for one run or for all in turn. Without it, a run has at most kMaxHeadDim values.
  std::optional<VectorId> weight = {};
  float factor = 1;
  std::optional<VectorId> bias = {};  ///< Makes it a LayerNorm, with one run.
  std::pair<float, float> bounds = {};
};

/// A product for each head: its run of the input times its share of the matrix's outputs, which is
/// a multiple of kHeadOutputsUnit.
struct HeadLinear {
  Columns input;
  MatrixId weight;
  int heads;
};

inline constexpr int kHeadOutputsUnit = 16;

struct Expert {
  MatrixId gate;  ///< Not used unless the shape is gated.
  MatrixId up;
  MatrixId down;
  std::optional<VectorId> gate_bias = {};
  std::optional<VectorId> up_bias = {};
  std::optional<VectorId> down_bias = {};
};

struct Router {
  Linear linear;
  std::optional<LinearInput> input = {};  ///< If it is not the experts' own.
};

enum class ExpertsId : int32_t {};

/// The experts of one layer that this process holds: those from number `first` on.
struct ExpertSet {
  ExpertShape shape;
  int first = 0;
  std::span<const Expert> held;
  // Both have a value for each of the layer's experts.
  std::optional<VectorId> selection_bias = {};  ///< Added to sigmoid scores, only for choosing.
  std::optional<VectorId> scales = {};          ///< Multiply the weights.
};

/// One layer's attention over the step's batch.
struct Attention {
  KvCacheId cache;
  int layer;  ///< Within its group.
  BufferId queries;
  BufferId keys;
  BufferId values;
  BufferId rotations;  ///< From compute_rotations().
  std::optional<Norm> query_norm;
  std::optional<Norm> key_norm;
  /// Dimension i < rotated_pairs of a head rotates with i + rotated_pairs. Default: head_dim / 2.
  std::optional<int> rotated_pairs;
  int group = 0;                  ///< Selects the block table.
  int window = 0;                 ///< The positions that a row sees, its own included; 0 for all.
  float scale = 0;                ///< Multiplies the scores; 0 for 1 / sqrt(head_dim).
  float softcap = 0;              ///< A scaled score x becomes cap * tanh(x / cap); 0 for none.
  std::optional<BufferId> gates;  ///< Their sigmoids multiply the result.
  /// For each head, the score of one more position, whose value is zero.
  std::optional<VectorId> sinks = {};
  int layout = 0;               ///< Among the cache's.
  int first_rotated = 0;        ///< The dimension from which the pairs count.
  bool adjacent_pairs = false;  ///< Dimension 2i rotates with 2i + 1 instead.
  bool stores = true;  ///< Otherwise another layer has stored the keys and values at this place.
  int ahead = 0;       ///< The later positions that a row sees, as far as Batch::horizons allow.
};

/// A causal convolution of each channel over the step's batch.
struct Convolution {
  KvCacheId cache;
  int layer;  ///< Among the recurrent layers.
  BufferId channels;
  VectorId taps;  ///< conv_width for each channel, the oldest position's first.
  std::optional<VectorId> bias;
};

/// One Mamba-2 layer over the step's batch. The channels pass the convolution and SiLU. Then for
/// each head and position in turn, with t = softplus(step + bias): S = S exp(rate t) + B x' t;
/// output = S'C + skip x.
struct StateSpace {
  Convolution convolution;
  BufferId steps;        ///< One for each head, as are the next three.
  VectorId decay_rates;  ///< Negative.
  VectorId step_biases;
  VectorId skips;
};

/// One gated delta-rule layer over the step's batch. Each channel passes a causal convolution and
/// SiLU; queries and keys get unit length, and queries a factor of 1 / sqrt(key_dim). Then for each
/// value head and position in turn: S *= exp(rate * softplus(decay + bias));
/// S += k (v - S'k)' sigmoid(strength); output = norm(S'q) * silu(gate).
struct DeltaRule {
  KvCacheId cache;
  int layer;           ///< Among the recurrent layers.
  BufferId channels;   ///< Queries, keys, values.
  BufferId gates;      ///< As wide as the values.
  BufferId strengths;  ///< One for each value head, as are the next three.
  BufferId decays;
  VectorId decay_rates;  ///< Negative.
  VectorId decay_biases;
  VectorId convolution;  ///< conv_width taps for each channel, the oldest position's first.
  Norm output_norm;      ///< Over value_dim.
};

/// The ops a model is written in. They run in order, and only read() shows their results to the
/// host. An output row's bits depend on that row's inputs alone, never on the other rows or on the
/// number of threads. From begin_step() on, nothing allocates.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Null unless the back end runs on a device with memory of its own.
  virtual Accelerator* accelerator() { return nullptr; }

  /// Names what decides the bits of its results besides the build: the kernels and the KV type.
  /// Empty if its blocks cannot be kept for another process.
  virtual std::string arithmetic() const { return {}; }

  /// Fails, naming the op, if the model needs one that this back end lacks.
  virtual void require_ops(const AttentionShape& /*shape*/, const ExpertShape& /*experts*/) const {}

  /// Loads all of a model's matrices; the one at index i becomes MatrixId{i}.
  virtual void load_matrices(std::span<const MatrixSource> sources,
                             const std::optional<WeightCacheFile>& cache) = 0;
  /// Whether those that `cache` calls paged were left on disk.
  virtual bool pages_experts() const { return false; }
  virtual VectorId load_vector(std::span<const float> values) = 0;
  virtual size_t matrix_bytes(const MatrixSource& source) const = 0;
  virtual size_t kv_block_bytes(const AttentionShape& shape) const = 0;
  /// The blocks that one sequence's recurrent state takes.
  virtual int state_blocks(const AttentionShape& shape) const = 0;

  /// Follows load_matrices().
  virtual ExpertsId group_experts(const ExpertSet& experts) = 0;

  /// The most that reserve_scratch() takes. Both follow load_matrices() and group_experts().
  virtual size_t scratch_bytes(int rows) const = 0;
  virtual void reserve_scratch(int rows) = 0;
  virtual BufferId allocate_buffer(int rows, int width) = 0;
  virtual KvCacheId allocate_kv_cache(const AttentionShape& shape, int blocks, int context) = 0;

  /// Gives these blocks' memory back to the system, if it is the host's. Their contents are lost.
  virtual void release_blocks(KvCacheId /*cache*/, std::span<const BlockRange> /*ranges*/) {}

  /// All of a cache's blocks, back to back, if they are in the host's memory. A block's bytes are
  /// all there is to it, and mean the same in any other place.
  virtual std::span<std::byte> block_memory(KvCacheId /*cache*/) { return {}; }

  /// Names the batch that the following ops work on. It must outlive them.
  virtual void begin_step(const Batch& batch) = 0;

  /// Whether embed(), linear() and gated_linear() add the term of each row's adapter, which
  /// backend/adapter.h describes, before any activation.
  virtual bool takes_adapters() const { return false; }

  /// begin_step() gives the rows Batch::adapters. This gives others to the ops that follow: one for
  /// each of their output rows, or none at all. The list must outlive those ops.
  virtual void adapt_rows(std::span<const Adapter* const> /*adapters*/) {}

  /// Row i of `output` becomes the table's row for token i.
  virtual void embed(MatrixId table, BufferId output) = 0;

  /// Adds the table's row for position i to row i of `output`.
  virtual void add_positions(MatrixId table, BufferId output) = 0;

  /// Multiplies the first rows by `factor`, and then caps them softly unless `softcap` is 0.
  virtual void scale(BufferId id, int rows, float factor, float softcap) = 0;

  /// output += factor * input. Outputs start at row 0.
  virtual void add(const LinearInput& input, float factor, BufferId output) = 0;

  /// Row i becomes the cosines, then the sines, of position i times each frequency.
  virtual void compute_rotations(VectorId frequencies, float magnitude, BufferId output) = 0;

  /// Multiplies one input by up to kMaxLinearOutputs matrices. Outputs start at row 0.
  virtual void linear(const LinearInput& input, std::span<const LinearOutput> outputs) = 0;

  virtual void gated_linear(const LinearInput& input, const GatedLinear& weights,
                            BufferId output) = 0;

  virtual void linear_by_head(const HeadLinear& product, int rows, BufferId output) = 0;

  virtual void map_rows(const RowMap& map, int rows) = 0;

  /// Sends each row to the experts with the highest scores, the lower number on a tie. `output`
  /// becomes the weighted sum, in order of number, of down(activation(gate) * up) over those of
  /// them that are held.
  virtual void mix_experts(const LinearInput& input, const Router& router, ExpertsId experts,
                           BufferId output) = 0;

  /// These three advance every sequence's state as Batch::State says, each for its kind of cache.
  virtual void delta_rule(const DeltaRule& layer, BufferId output) = 0;
  virtual void state_space(const StateSpace& layer, BufferId output) = 0;
  virtual void convolve(const Convolution& layer, BufferId output) = 0;

  /// Normalises and rotates queries and keys, and stores keys and values in the cache. It may
  /// change all three in place.
  virtual void rotate_and_store(const Attention& attention) = 0;

  /// Attention over the cache. With `logit_rows_only`, other rows may be left undefined.
  virtual void attend(const Attention& attention, bool logit_rows_only, BufferId output) = 0;

  /// Moves the batch's logit rows to the front of the buffer.
  virtual void keep_logit_rows(BufferId id) = 0;

  /// Waits for the ops so far and returns the buffer's first rows, valid until the next op.
  virtual std::span<float> read(BufferId id, int rows) = 0;

  /// Replaces the buffer's first rows.
  virtual void write(BufferId id, std::span<const float> values) = 0;
};

/// `pool` must outlive the back end.
std::unique_ptr<Backend> make_backend(const BackendOptions& options, ThreadPool& pool);

}  // namespace tokenmill
