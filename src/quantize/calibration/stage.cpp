#include "quantize/calibration/stage.h"

namespace tokenmill::quantize {

Stage::Stage(const Checkpoint& checkpoint, int layer, ThreadPool& pool, Device device)
    : pool_(pool) {
  const ModelConfig& config = checkpoint.config();
  Shard shard = layer == kTables ? whole_shard(config) : layer_shard(config, layer);
  if (layer == kTables) shard.layers = {};
  auto recorder = std::make_unique<Recorder>(checkpoint, Network(config, shard).inventory,
                                             make_backend({.device = device}, pool), pool);
  recorder_ = recorder.get();
  DecoderWeights weights =
      load_decoder_weights(checkpoint, Quantization::none, {}, *recorder, {shard});
  decoder_ = make_decoder(config, std::move(weights), std::move(recorder));
  // Loading does not look for a value that is not finite.
  for (const TensorSpec& vector : inventory().vectors) read_rows(checkpoint, vector);
  batches_.emplace(decoder_->cache_layout(), kWindowTokens, kWindowTokens);
  decoder_->reserve({kWindowTokens, 1, kWindowTokens, batches_->blocks()});
}

Matrix Stage::step(std::span<const TokenId> tokens) {
  const auto rows = static_cast<int>(tokens.size());
  decoder_->forward(batches_->next(tokens, 0, rows));
  return {decoder_->read_residual(rows), decoder_->stream_width()};
}

Matrix Stage::forward(const Matrix& state) {
  decoder_->write_residual(state.values());
  return step(std::vector<TokenId>(state.rows()));
}

void Stage::advance(std::vector<Matrix>& states) {
  for (Matrix& state : states) state = forward(state);
}

std::vector<Matrix> Stage::embed(const Windows& windows) {
  std::vector<Matrix> states;
  states.reserve(windows.size());
  for (const std::vector<TokenId>& window : windows) states.push_back(embed(window));
  return states;
}

Matrix Stage::head_input(const Matrix& state) {
  decoder_->write_residual(state.values());  // Forgets the last window.
  const Network& network = decoder_->weights().network;
  return recorder_->normalised(network.residual, network.final_norm)->value;
}

Matrix Stage::predict(const Matrix& state) {
  decoder_->write_residual(state.values());
  Matrix chances(decoder_->logits(0, state.rows()), decoder_->config().vocab_size);
  pool_.run(chances.rows(), [&](int row, int /*worker*/) { softmax(chances.view().row(row)); });
  return chances;
}

}  // namespace tokenmill::quantize
