#pragma once

#include <memory>

#include "backend/backend.h"
#include "model/model.h"
#include "model/tensor_group.h"
#include "model/weights.h"

namespace tokenmill {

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
};

/// The pre-norm transformer decoder that every supported family is an instance of. `group` is for
/// weights that are a slice of their layers.
std::unique_ptr<Decoder> make_decoder(ModelConfig config, DecoderWeights weights,
                                      std::unique_ptr<Backend> backend,
                                      std::unique_ptr<TensorGroup> group = nullptr);

}  // namespace tokenmill
