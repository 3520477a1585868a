#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "formats/tensor.h"
#include "model/config.h"

namespace tokenmill {

/// Moves the delta rule's value heads between the order of safetensors and that of GGUF.
class HeadOrder {
 public:
  /// The two differ at most in RecurrentShape::tiled_heads.
  HeadOrder(const ModelConfig& from, const ModelConfig& to);

  /// Each takes the rows, or the columns, of the tensor that a layer declared under `name`.
  Tensor reorder_rows(const std::string& name, Tensor tensor) const;
  Tensor reorder_columns(const std::string& name, Tensor tensor) const;

 private:
  std::map<std::string, std::vector<int64_t>> rows_;
  std::map<std::string, std::vector<int64_t>> columns_;
};

}  // namespace tokenmill
