#pragma once

#include <string>
#include <vector>

#include "formats/gguf_writer.h"
#include "model/checkpoint/checkpoint.h"
#include "model/layers/inventory.h"
#include "quantize/algebra/matrix.h"

namespace tokenmill::quantize {

/// A tensor of the file, and those of the model that it holds: several if it is fused or stacked.
struct FileTensor : GgufTensor {
  std::vector<TensorSpec> parts;

  int layer() const { return parts[0].layer; }
  int columns() const { return parts[0].columns.size; }
  bool is_quantizable() const { return parts[0].is_quantizable(); }
};

/// Layer after layer, and then those outside the layers. All start as F32.
std::vector<FileTensor> file_tensors(const ModelConfig& config);

/// Whether the matrix gives the logits: the embeddings do, if they are tied.
inline bool is_head(const TensorSpec& spec, const ModelConfig& config) {
  using Kind = TensorSpec::Kind;
  return spec.kind == (config.tied_embeddings ? Kind::embeddings : Kind::head);
}

/// Large matrices are worked on in slices of this many rows.
inline constexpr int kSliceRows = 3072;

/// Both fail on a value that is not finite.
Matrix read_rows(const Checkpoint& checkpoint, const TensorSpec& spec, std::span<const int> rows);
Matrix read_rows(const Checkpoint& checkpoint, const TensorSpec& spec, int first = 0,
                 int count = INT32_MAX);

/// Also finds a missing or misshapen tensor.
bool has_quantized_matrices(const Checkpoint& checkpoint);

}  // namespace tokenmill::quantize
