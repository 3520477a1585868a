#pragma once

#include "backend/cuda/kernels/quads.cuh"
#include "backend/cuda/kernels/rows.h"

// A product's results from its sums. Both functions give the same bits.
namespace tokenmill::cuda {

__device__ __forceinline__ float term_at(const Term& term, size_t row, int column) {
  const size_t place = row * term.row_stride + column;
  float value = 0;
  if (term.half_unit != 0) {
    value = first_of(static_cast<const uint16_t*>(term.sums)[place]) * term.half_unit;
  } else {
    const float* sum = static_cast<const float*>(term.sums) + place;
    for (int split = 0; split < term.splits; ++split, sum += term.split_stride) value += *sum;
  }
  if (term.output_scales != nullptr) {
    value = value * term.output_scales[column] * term.input_scales[row];
  }
  return term.bias == nullptr ? value : value + term.bias[column];
}

/// `first` is a multiple of 4, and under `width`. Values past the row's end mean nothing.
__device__ __forceinline__ Quad term_quad(const Term& term, size_t row, int first, int width) {
  Quad values = {};
  if (term.half_unit != 0) {
    const uint16_t* sums = static_cast<const uint16_t*>(term.sums) + row * term.row_stride;
    const uint2 pairs = *reinterpret_cast<const uint2*>(sums + first);
    values = {{first_of(pairs.x) * term.half_unit, first_of(pairs.x >> 16) * term.half_unit,
               first_of(pairs.y) * term.half_unit, first_of(pairs.y >> 16) * term.half_unit}};
  } else {
    const float* sums = static_cast<const float*>(term.sums) + row * term.row_stride;
#pragma unroll 2
    for (int split = 0; split < term.splits; ++split, sums += term.split_stride) {
      const Quad part = load_quad(sums, first, width);
#pragma unroll
      for (int i = 0; i < 4; ++i) values[i] += part[i];
    }
  }
  if (term.output_scales != nullptr) {
    const Quad scales = load_quad(term.output_scales, first, width);
    const float input_scale = term.input_scales[row];
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] = values[i] * scales[i] * input_scale;
  }
  if (term.bias != nullptr) {
    const Quad bias = load_quad(term.bias, first, width);
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] += bias[i];
  }
  return values;
}

}  // namespace tokenmill::cuda
