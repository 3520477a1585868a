#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "model/cache_plan.h"
#include "model/decoder.h"
#include "model/draft/residual_tap.h"

namespace tokenmill {

/// A few layers that were trained to guess a target's next tokens from its hidden states.
///
/// Most give a token a pass. Their row at position p has the target's state at p and the token at
/// p + 1, and guesses the token after that. Where the target has no state yet, the head's own
/// hidden_rows() of the row before take its place. Others have a block_shape().
class DraftHead : public Model, public ResidualTap {
 public:
  /// How a head that guesses several tokens in one pass is asked. Its forward() takes the last
  /// known token and masks after it, which see the states of all earlier positions.
  struct BlockShape {
    int rows;
    TokenId mask_token;
    int first_guess;  ///< The row that guesses the token after the known one.
  };

  /// The parts that it does not share with its target.
  struct OwnTables {
    bool embeddings = false;
    bool head = false;
    std::vector<TokenId> target_tokens = {};  ///< For each output of a trimmed head.
  };

  virtual std::optional<BlockShape> block_shape() const { return std::nullopt; }

  /// For a head with a block shape: stores keys and values for the states of the batch's rows.
  virtual void store_context(const Batch& /*batch*/) {}

  /// Where the next batch's row gets its state from.
  std::span<float> input_state(int row);

  /// Whether it was trained on a part of the vocabulary. Other tokens get minus infinity.
  bool has_trimmed_vocabulary() const { return !target_tokens_.empty(); }

  const ModelConfig& config() const override { return config_; }
  size_t weight_bytes() const override { return weight_bytes_; }
  CacheLayout cache_layout() const override { return {plan_.windows}; }
  size_t kv_block_bytes() const override { return backend_->kv_block_bytes(plan_.shape); }
  size_t workspace_bytes(const ModelLimits& limits) const override;
  void reserve(const ModelLimits& limits) override;
  void release_blocks(std::span<const BlockRange> ranges) override;
  std::span<float> logits(int first, int count) override { return some_logits(first, count, {}); }
  std::span<float> some_logits(int first, int count, std::span<const int32_t> runs) override;
  std::span<float> hidden_rows(int first, int count) override;

  void take(int index, int first_row, std::span<const float> rows) override;
  void keep(const Batch& batch) override;

 protected:
  /// Declares the blocks "layers.0." and on, "norm", and "embed_tokens" and "lm_head" if they are
  /// its own. `target` must outlive it.
  DraftHead(ModelConfig config, Decoder& target, std::vector<int> tapped, OwnTables tables);

  Scope scope() { return {config_, shard_, inventory_}; }
  Backend& backend() { return *backend_; }
  void load(const FindTensor& find, const ModelOptions& options, ThreadPool& pool);

  /// Makes the first rows of `tapped_` into states, and returns their buffer.
  virtual BufferId combine(int rows) = 0;

  /// Names the batch, and fills the rotations.
  void begin(const Batch& batch);
  void embed(const Batch& batch, BufferId output);
  /// Copies rows to the columns from `output.first` on, through a norm.
  void normalise(Columns input, const Norm& norm, Columns output, int width, int rows);
  /// Takes the residual through all layers, and leaves the logit rows in it and in `normed_`.
  void run_layers(const Batch& batch, BufferId first_input);

  ModelConfig config_;
  Shard shard_;
  Inventory inventory_;
  CachePlan plan_;
  std::vector<Block> blocks_;
  BufferId tapped_{};  ///< The target's layers side by side.
  BufferId states_{};
  BufferId residual_{};
  BufferId normed_{};
  BufferId output_{};  ///< What hidden_rows() gives: one of the last two.

 private:
  size_t row_width() const { return config_.hidden_size; }
  int own_outputs() const;

  Decoder& target_;
  BufferId rotations_{};
  Norm final_norm_{};
  std::optional<MatrixId> embeddings_;
  std::optional<Linear> head_;
  std::vector<TokenId> target_tokens_;
  std::unique_ptr<Backend> backend_;
  size_t weight_bytes_ = 0;
  KvCacheId cache_{};
  VectorId frequencies_{};
  BufferId logits_{};
  BufferId spread_logits_{};  ///< A trimmed head's, in the places of the target's tokens.
};

}  // namespace tokenmill
