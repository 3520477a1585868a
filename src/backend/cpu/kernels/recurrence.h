#pragma once

#include "backend/cpu/kernels/row_ops.h"

// The gated delta rule and Mamba-2, a position at a time. The chunked forms that GPUs use would
// make a row's bits depend on where its step began.

namespace tokenmill::cpu {
namespace {

inline void set_length(float* values, int count, float length) {
  constexpr float kEpsilon = 1e-6F;
  scale_row(values, count, length / __builtin_sqrtf(sum_of_squares(values, count) + kEpsilon), 0);
}

/// Vectors that go through an activation together.
constexpr int kActivatedVectors = 4;

/// Calls `body(first value, values left)` for each run of kActivatedVectors vectors. In whole runs
/// the count is a constant, so their loads and stores test nothing.
template <typename Body>
TOKENMILL_INLINE void for_each_vector_run(int count, const Body& body) {
  constexpr int kRun = kActivatedVectors * kLanes;
  int first = 0;
  for (; first + kRun <= count; first += kRun) body(first, kRun);
  if (first < count) body(first, count - first);
}

inline void convolve(const ConvolutionTask& task) {
  for_each_vector_run(task.channels, [&](int first, int left) TOKENMILL_INLINE_LAMBDA {
    Floats sums[kActivatedVectors];
    TOKENMILL_UNROLL
    for (int i = 0; i < kActivatedVectors * kLanes; i += kLanes) {
      sums[i / kLanes] = load_first(task.taps + task.width * task.stride + first + i, left - i);
    }
    for (int tap = 0, at = first; tap < task.width; ++tap, at += task.stride) {
      TOKENMILL_UNROLL
      for (int i = 0; i < kActivatedVectors * kLanes; i += kLanes) {
        sums[i / kLanes] = fma(load_first(task.inputs + at + i, left - i),
                               load_first(task.taps + at + i, left - i), sums[i / kLanes]);
      }
    }
    if (task.kind != RecurrentShape::Kind::convolution) silu_each(sums);
    TOKENMILL_UNROLL
    for (int i = 0; i < kActivatedVectors * kLanes; i += kLanes) {
      store_first(task.output + first + i, sums[i / kLanes], left - i);
    }
  });
  if (task.kind != RecurrentShape::Kind::delta_rule) return;
  set_length(task.output, task.key_dim, 1 / __builtin_sqrtf(static_cast<float>(task.key_dim)));
  set_length(task.output + task.key_dim, task.key_dim, 1);
}

/// A sum over key dimensions is kept as this many, which take them in turns, so that no
/// multiply-add waits for the one before it.
constexpr int kDeltaChains = kParts == 1 ? 2 : 1;

struct ChainedSums {
  Floats each[kDeltaChains][kParts] = {};

  TOKENMILL_INLINE Floats total(int part) const {
    return kDeltaChains == 1 ? each[0][part] : each[0][part] + each[kDeltaChains - 1][part];
  }
};

/// Calls `body(line, chain)` for each line of a panel, and `before_run(line)` for every eight.
template <int Chains = kDeltaChains, typename BeforeRun, typename Body>
TOKENMILL_INLINE void for_each_line(ptrdiff_t lines, const BeforeRun& before_run,
                                    const Body& body) {
  ptrdiff_t line = 0;
  for (; line + 8 <= lines; line += 8) {
    before_run(line);
    TOKENMILL_UNROLL
    for (int i = 0; i < 8; ++i) body(line + i, i % Chains);
  }
  for (; line < lines; ++line) body(line, 0);
}

/// The pass that writes one step's state also multiplies it by that step's query and by the next
/// step's key. The first key has a pass of its own, which sums in the same order.
inline void advance_delta_rule(const StatePanel& panel, const RecurrentStep* steps, int count) {
  constexpr int kLineBytes = kPanelOutputs * sizeof(float);
  const ptrdiff_t key_dim = panel.key_dim;
  const float* source = panel.source;
  float* const target = panel.target;
  const auto* upcoming = reinterpret_cast<const std::byte*>(panel.upcoming);
  ChainedSums recalled;
  for_each_line(
      key_dim, [](ptrdiff_t) {},
      [&](ptrdiff_t i, int chain) TOKENMILL_INLINE_LAMBDA {
        const Floats key = splat(steps[0].key[i]);
        TOKENMILL_UNROLL
        for (int part = 0; part < kParts; ++part) {
          Floats& sum = recalled.each[chain][part];
          sum = fma(load(source + i * kPanelOutputs + part * kLanes), key, sum);
        }
      });
  for (int index = 0; index < count; ++index, source = target) {
    const RecurrentStep step = steps[index];
    const float* next_key = steps[least(index + 1, count - 1)].key;
    const Floats decay = splat(step.decay);
    Floats change[kParts];
    TOKENMILL_UNROLL
    for (int part = 0; part < kParts; ++part) {
      const int at = part * kLanes;
      const Floats value = load_first(step.value + panel.first_column + at, panel.columns - at);
      change[part] = fma(recalled.total(part), -decay, value) * step.strength;
    }
    recalled = {};
    ChainedSums output;
    const auto fetch_run = [&](ptrdiff_t line) TOKENMILL_INLINE_LAMBDA {
      if (index == 0) prefetch<8 * kLineBytes>(upcoming + line * kLineBytes);
    };
    for_each_line(key_dim, fetch_run, [&](ptrdiff_t i, int chain) TOKENMILL_INLINE_LAMBDA {
      const Floats key = splat(step.key[i]);
      const Floats query = splat(step.query[i]);
      const Floats next = splat(next_key[i]);
      TOKENMILL_UNROLL
      for (int part = 0; part < kParts; ++part) {
        const ptrdiff_t at = i * kPanelOutputs + part * kLanes;
        const Floats state = fma(change[part], key, load(source + at) * decay);
        store(target + at, state);
        output.each[chain][part] = fma(state, query, output.each[chain][part]);
        recalled.each[chain][part] = fma(state, next, recalled.each[chain][part]);
      }
    });
    TOKENMILL_UNROLL
    for (int part = 0; part < kParts; ++part) {
      const int at = part * kLanes;
      store_first(step.output + panel.first_column + at, output.total(part), panel.columns - at);
    }
  }
}

inline void advance_mamba(const StatePanel& panel, const RecurrentStep* steps, int count) {
  constexpr int kLineBytes = kPanelOutputs * sizeof(float);
  constexpr int kChains = 4 / kParts;
  const float* source = panel.source;
  float* const target = panel.target;
  const auto* upcoming = reinterpret_cast<const std::byte*>(panel.upcoming);
  for (int index = 0; index < count; ++index, source = target) {
    const RecurrentStep step = steps[index];
    const Floats decay = splat(step.decay);
    Floats change[kParts];
    Floats sums[kChains][kParts] = {};
    TOKENMILL_UNROLL
    for (int part = 0; part < kParts; ++part) {
      const int at = part * kLanes;
      const Floats value = load_first(step.value + panel.first_column + at, panel.columns - at);
      change[part] = value * step.strength;
      sums[0][part] = value * step.skip;
    }
    const auto fetch_run = [&](ptrdiff_t line) TOKENMILL_INLINE_LAMBDA {
      if (index == 0) prefetch<8 * kLineBytes>(upcoming + line * kLineBytes);
    };
    const auto advance_line = [&](ptrdiff_t i, int chain) TOKENMILL_INLINE_LAMBDA {
      const Floats key = splat(step.key[i]);
      const Floats query = splat(step.query[i]);
      TOKENMILL_UNROLL
      for (int part = 0; part < kParts; ++part) {
        const ptrdiff_t at = i * kPanelOutputs + part * kLanes;
        const Floats state = fma(change[part], key, load(source + at) * decay);
        store(target + at, state);
        sums[chain][part] = fma(state, query, sums[chain][part]);
      }
    };
    for_each_line<kChains>(panel.key_dim, fetch_run, advance_line);
    TOKENMILL_UNROLL
    for (int part = 0; part < kParts; ++part) {
      const int at = part * kLanes;
      for (int chain = 1; chain < kChains; ++chain) sums[0][part] += sums[chain][part];
      store_first(step.output + panel.first_column + at, sums[0][part], panel.columns - at);
    }
  }
}

inline void gate_normalised(const float* values, const float* gates, int count, NormWeights norm,
                            float* output) {
  normalise(values, count, norm, output);
  for_each_vector_run(count, [&](int first, int left) TOKENMILL_INLINE_LAMBDA {
    Floats factors[kActivatedVectors];
    TOKENMILL_UNROLL
    for (int i = 0; i < kActivatedVectors * kLanes; i += kLanes) {
      factors[i / kLanes] = load_first(gates + first + i, left - i);
    }
    silu_each(factors);
    TOKENMILL_UNROLL
    for (int i = 0; i < kActivatedVectors * kLanes; i += kLanes) {
      float* place = output + first + i;
      store_first(place, load_first(place, left - i) * factors[i / kLanes], left - i);
    }
  });
}

}  // namespace
}  // namespace tokenmill::cpu
