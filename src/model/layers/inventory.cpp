#include "model/layers/inventory.h"

#include <algorithm>

namespace tokenmill {

std::vector<TensorSpec> Inventory::tensors() const {
  std::vector<TensorSpec> all = matrices;
  all.insert(all.end(), vectors.begin(), vectors.end());
  return all;
}

Scope Scope::in(const std::string& module) const {
  Scope inner = *this;
  inner.prefix += module + ".";
  return inner;
}

Linear Scope::linear(const std::string& module, const Axis& outputs, const Axis& inputs,
                     bool has_bias, Kind kind) const {
  Linear made{static_cast<MatrixId>(inventory.matrices.size())};
  inventory.matrices.push_back(
      {prefix + module + ".weight", outputs, inputs, kind, layer, is_expert});
  // Where ranks divide the inputs, their sum must have the bias once.
  if (has_bias && inputs.kept[0].first == 0) made.bias = vector(module + ".bias", outputs);
  return made;
}

VectorId Scope::vector(const std::string& name, const Axis& width) const {
  inventory.vectors.push_back({prefix + name, 1, width, Kind::vector, layer, is_expert});
  return static_cast<VectorId>(inventory.vectors.size() - 1);
}

Norm Scope::norm(const std::string& module, int width) const {
  Norm made{vector(module + ".weight", width), config.norm_epsilon};
  if (config.layer_norm) made.bias = vector(module + ".bias", width);
  return made;
}

BufferId Scope::buffer(std::string_view name, int width) const {
  if (width == 0) return {};
  std::vector<Inventory::Buffer>& all = inventory.buffers;
  const auto index = std::ranges::find(all, Inventory::Buffer{name, width}) - all.begin();
  if (index == std::ssize(all)) all.push_back({name, width});
  return static_cast<BufferId>(index);
}

void Scope::note_input_norm(size_t first, const Norm& norm) const {
  for (TensorSpec& matrix : std::span(inventory.matrices).subspan(first)) {
    if (matrix.columns.divided_as == nullptr && matrix.columns.size == config.hidden_size &&
        matrix.input_matrices.empty() && !matrix.input_norm) {
      matrix.input_norm = norm.weight;
    }
  }
}

}  // namespace tokenmill
