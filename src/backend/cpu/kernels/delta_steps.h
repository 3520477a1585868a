#pragma once

#include "backend/cpu/kernels/row_ops.h"

// The gated delta rule, a position at a time. The chunked form that GPUs use would make a row's
// bits depend on where its step began.

namespace tokenmill::cpu {
namespace {

inline void set_length(float* values, int count, float length) {
  constexpr float kEpsilon = 1e-6F;
  scale_row(values, count, length / __builtin_sqrtf(sum_of_squares(values, count) + kEpsilon), 0);
}

inline void convolve(const ConvolutionTask& task) {
  for (int i = 0; i < task.channels; i += kLanes) {
    const int left = task.channels - i;
    Floats sum = {};
    for (int tap = 0, at = i; tap < task.width; ++tap, at += task.stride) {
      sum = fma(load_first(task.inputs + at, left), load_first(task.taps + at, left), sum);
    }
    store_first(task.output + i, silu(sum), left);
  }
  set_length(task.output, task.key_dim, 1 / __builtin_sqrtf(static_cast<float>(task.key_dim)));
  set_length(task.output + task.key_dim, task.key_dim, 1);
}

/// The pass that writes one step's state also multiplies it by that step's query and by the next
/// step's key. The first key has a pass of its own, which sums in the same order.
inline void advance_panel(const DeltaPanel& panel, const DeltaStep* steps, int count) {
  constexpr int kLineBytes = kPanelOutputs * sizeof(float);
  constexpr int kLinesAtOnce = 8;
  const ptrdiff_t key_dim = panel.key_dim;
  const float* source = panel.source;
  float* const target = panel.target;
  const auto* upcoming = reinterpret_cast<const std::byte*>(panel.upcoming);
  Floats recalled[kParts] = {};
  for (ptrdiff_t i = 0; i < key_dim; ++i) {
    const Floats key = splat(steps[0].key[i]);
    TOKENMILL_UNROLL
    for (int part = 0; part < kParts; ++part)
      recalled[part] = fma(load(source + i * kPanelOutputs + part * kLanes), key, recalled[part]);
  }
  for (int index = 0; index < count; ++index, source = target) {
    const DeltaStep step = steps[index];
    const float* next_key = steps[least(index + 1, count - 1)].key;
    const Floats decay = splat(step.decay);
    Floats change[kParts];
    Floats output[kParts] = {};
    TOKENMILL_UNROLL
    for (int part = 0; part < kParts; ++part) {
      const int at = part * kLanes;
      const Floats value = load_first(step.value + panel.first_column + at, panel.columns - at);
      change[part] = fma(recalled[part], -decay, value) * step.strength;
      recalled[part] = Floats{};
    }
    const auto update_line = [&](ptrdiff_t i) TOKENMILL_INLINE_LAMBDA {
      const Floats key = splat(step.key[i]);
      const Floats query = splat(step.query[i]);
      const Floats next = splat(next_key[i]);
      TOKENMILL_UNROLL
      for (int part = 0; part < kParts; ++part) {
        const ptrdiff_t at = i * kPanelOutputs + part * kLanes;
        const Floats state = fma(change[part], key, load(source + at) * decay);
        store(target + at, state);
        output[part] = fma(state, query, output[part]);
        recalled[part] = fma(state, next, recalled[part]);
      }
    };
    ptrdiff_t line = 0;
    for (; line + kLinesAtOnce <= key_dim; line += kLinesAtOnce) {
      if (index == 0) prefetch<kLinesAtOnce * kLineBytes>(upcoming + line * kLineBytes);
      TOKENMILL_UNROLL
      for (int i = 0; i < kLinesAtOnce; ++i) update_line(line + i);
    }
    for (; line < key_dim; ++line) update_line(line);
    TOKENMILL_UNROLL
    for (int part = 0; part < kParts; ++part) {
      const int at = part * kLanes;
      store_first(step.output + panel.first_column + at, output[part], panel.columns - at);
    }
  }
}

inline void gate_normalised(const float* values, const float* gates, int count, NormWeights norm,
                            float* output) {
  normalise(values, count, norm, output);
  for (int i = 0; i < count; i += kLanes) {
    const int left = count - i;
    store_first(output + i, load_first(output + i, left) * silu(load_first(gates + i, left)), left);
  }
}

}  // namespace
}  // namespace tokenmill::cpu
