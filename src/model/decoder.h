#pragma once

#include <memory>

#include "backend/backend.h"
#include "model/model.h"
#include "model/tensor_group.h"
#include "model/weights.h"

namespace tokenmill {

class ResidualTap;

/// A whole model, or a rank's shard of one. On a later stage of a pipeline, forward() starts from
/// the rows that write_residual() gave it. logits() gives the shard's slice of the vocabulary.
class Decoder : public Model {
 public:
  virtual const DecoderWeights& weights() const = 0;

  /// The values that pass from layer to layer for each row: the residual, and any others after it.
  virtual int stream_width() const = 0;

  /// What the shard's layers left of them: all rows, or after the model's last layer the logit
  /// rows.
  virtual std::span<const float> read_residual(int rows) = 0;
  virtual void write_residual(std::span<const float> rows) = 0;

  // The rest is for a draft head, and needs a whole model on the host.

  /// From before reserve(), every step shows `tap` its rows. Null ends that.
  virtual void set_tap(ResidualTap* tap) = 0;

  /// Between steps: the embedding table's rows for the batch's tokens.
  virtual std::span<const float> embeddings_of(const Batch& batch) = 0;

  /// Between steps: some_logits() for rows that are ready for the head.
  virtual std::span<float> logits_of(std::span<const float> rows,
                                     std::span<const int32_t> runs) = 0;
};

/// The pre-norm transformer decoder that every supported family is an instance of. `group` is for
/// weights that are a slice of their layers.
std::unique_ptr<Decoder> make_decoder(ModelConfig config, DecoderWeights weights,
                                      std::unique_ptr<Backend> backend,
                                      std::unique_ptr<TensorGroup> group = nullptr);

}  // namespace tokenmill
