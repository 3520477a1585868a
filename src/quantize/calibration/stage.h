#pragma once

#include "base/solo_batch.h"
#include "model/decoder.h"
#include "quantize/calibration/recorder.h"
#include "quantize/calibration/text.h"

namespace tokenmill::quantize {

/// A part of the engine's decoder, run as a pipeline's stage on a Recorder: one layer, or with
/// kTables the embeddings and the head. A state is one window's Decoder::read_residual().
class Stage {
 public:
  static constexpr int kTables = -1;

  Stage(const Checkpoint& checkpoint, int layer, ThreadPool& pool, Device device = Device::cpu);

  const Inventory& inventory() const { return decoder_->weights().network.inventory; }
  /// Those of the last call, as is the way back.
  const std::vector<Product>& products() const { return recorder_->products(); }
  Matrix backward(Matrix gradient) { return recorder_->backward(std::move(gradient)); }

  /// For a layer.
  Matrix forward(const Matrix& state);
  void advance(std::vector<Matrix>& states);

  /// The state before the first layer.
  Matrix embed(std::span<const TokenId> tokens) { return step(tokens); }
  std::vector<Matrix> embed(const Windows& windows);
  const TensorSpec& head() const { return inventory()[decoder_->weights().network.head.weight]; }
  /// What the head reads, given the state after the last layer.
  Matrix head_input(const Matrix& state);
  /// The next token's probabilities at each position. The way back starts at the logits.
  Matrix predict(const Matrix& state);

 private:
  Matrix step(std::span<const TokenId> tokens);

  ThreadPool& pool_;
  Recorder* recorder_;
  std::unique_ptr<Decoder> decoder_;
  std::optional<SoloBatch> batches_;
};

}  // namespace tokenmill::quantize
