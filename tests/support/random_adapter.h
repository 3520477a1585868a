#pragma once

#include <cmath>
#include <random>
#include <utility>
#include <vector>

#include "backend/adapter.h"
#include "formats/tensor_views.h"

namespace tokenmill {

/// Adds a random term whose outputs are `size` times as large as its inputs.
inline void add_random_term(Adapter& adapter, MatrixId matrix, Adapter::Use use, int inputs,
                            int rank, int outputs, double size, std::mt19937& random) {
  const auto factor = [&](int rows, int columns) {
    std::vector<float> values(static_cast<size_t>(rows) * columns);
    std::normal_distribution<float> normal;
    for (float& value : values) value = normal(random);
    Tensor made = vector_tensor("factor", std::move(values));
    made.rows = rows;
    made.columns = columns;
    return made;
  };
  const Tensor a = factor(rank, inputs);
  const int summed = use == Adapter::Use::lookup ? rank : rank * inputs;
  adapter.add(matrix, use, a, factor(outputs, rank), size / std::sqrt(summed));
}

}  // namespace tokenmill
