#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "model/encoder/encoder.h"
#include "model/encoder/text_encoder_config.h"

namespace tokenmill {

/// BERT, XLM-RoBERTa or ModernBERT, with its classifier if it has one. One thread at a time.
class TextEncoder {
 public:
  /// A batch between two layers, so that other batches can run meanwhile.
  struct Paused {
    int layer;                        ///< The next.
    std::span<const float> residual;  ///< From advance(). Not read before layer 0.
  };

  /// Loads a model folder. `pool` must outlive the encoder.
  TextEncoder(const std::filesystem::path& folder, const ModelOptions& options, ThreadPool& pool);

  /// Its max_positions is the most tokens of a sequence.
  const ModelConfig& config() const { return encoder_.config(); }
  /// The classifier's outputs; 0 without one.
  int labels() const { return settings_.labels; }
  size_t weight_bytes() const { return encoder_.weight_bytes(); }

  void reserve(const Encoder::Limits& limits) { encoder_.reserve(limits); }

  /// Runs one layer, which is not the last, and returns the residual.
  std::vector<float> advance(const PackedBatch& packed, std::span<const TokenId> types,
                             Paused from);

  /// The last hidden rows that the batch asks for. `types` has each row's token type, or is empty
  /// if all are 0. The result lasts until the next call.
  std::span<const float> encode(const PackedBatch& packed, std::span<const TokenId> types,
                                Paused from = {});

  /// labels() logits for each sequence. It asks the batch for the rows that it needs.
  std::span<const float> classify(PackedBatch& packed, std::span<const TokenId> types,
                                  Paused from = {});

 private:
  void embed(const PackedBatch& packed, std::span<const TokenId> types);
  void resume(const PackedBatch& packed, std::span<const TokenId> types, Paused from);

  TextEncoderConfig settings_;
  Encoder encoder_;
  MatrixId embeddings_{};
  std::optional<MatrixId> positions_;
  std::optional<MatrixId> types_;
  Norm embedding_norm_{};
  std::optional<Norm> final_norm_;
  Linear pooler_{};
  std::optional<Norm> pooler_norm_;
  Linear classifier_{};
  BufferId pooled_{};
  BufferId logits_{};
  Batch lookups_;  ///< The rows of the tables of positions and types.
};

}  // namespace tokenmill
