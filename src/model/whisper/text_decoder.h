#pragma once

#include <memory>
#include <span>
#include <vector>

#include "model/weights.h"
#include "model/whisper/attention_trace.h"
#include "model/whisper/cross_attention.h"
#include "model/whisper/window_layout.h"

namespace tokenmill {

/// How a window is held in the decoder.
struct WindowSlot {
  int index = 0;
  WindowLayout layout;
  AttentionTrace* trace = nullptr;  ///< If set, it is filled in. The layout must have all rows.
};

/// Whisper's decoder. A slot holds one window's keys and values: those of the encoder's rows, and
/// those of its tokens. One thread at a time may use it.
class TextDecoder {
 public:
  static constexpr int kMostRows = kWindowRows;
  static constexpr int kMostLogitRows = 16;

  TextDecoder(ModelConfig config, const FindTensor& find, const ModelOptions& options,
              ThreadPool& pool);

  size_t weight_bytes() const { return weight_bytes_; }
  int slot_blocks() const { return blocks_for(kWindowRows) + blocks_for(config_.max_positions); }
  size_t slot_bytes() const { return slot_blocks() * backend_->kv_block_bytes(shape()); }

  /// Pages are touched only as they are used.
  void reserve(int slots);
  /// Gives the memory of the slots [first, end) back to the system.
  void release(int first, int end);

  /// Takes the encoder's rows, from which store_layer() makes one layer's part of a slot. Steps for
  /// other slots may come between them.
  void take_encoded(std::span<const float> rows, const WindowSlot& slot);
  void store_layer(int layer, int slot);

  void forward(std::span<const DecoderRows> windows);
  /// Of that step's logit positions, counted through all its windows. Valid until the next call.
  std::span<float> logits(int first, int count);

 private:
  struct DecoderBlock {
    Block own;  ///< Attention to the tokens, and the MLP.
    Norm cross_norm;
    CrossAttention cross;
  };

  AttentionShape shape() const {
    return {config_.layers, config_.heads, config_.kv_heads, config_.head_dim};
  }
  void trace_queries(std::span<const DecoderRows> windows, int layer);
  void add_layer(const Layer& layer, const std::optional<Norm>& norm, int index,
                 const Batch& batch);

  ModelConfig config_;
  Inventory inventory_;
  std::vector<DecoderBlock> blocks_;
  MatrixId embeddings_{};
  MatrixId positions_{};
  Norm final_norm_{};
  Linear head_{};
  BufferId residual_{};
  BufferId encoded_{};
  BufferId logits_{};
  std::unique_ptr<Backend> backend_;
  size_t weight_bytes_ = 0;
  KvCacheId cache_{};
  std::vector<WindowSlot> slots_;
  // The same rows, with the tables of their tokens' blocks and of their windows'.
  Batch tokens_;
  Batch windows_;
};

}  // namespace tokenmill
