#pragma once

#include "backend/cuda/kernels/rows.h"

// LoRA's terms, in two steps: rows shrink through A, and expand through B onto a product's result.
namespace tokenmill::cuda {

inline constexpr int kFactorPanelRows = 16;
inline constexpr int kMaxFactorRank = 512;
inline constexpr int kAdaptedRows = 4;
inline constexpr int kShrinkThreads = 16 * kWarp;
inline constexpr int kShrinkSharedBytes =
    4 * kShrinkThreads / kWarp * kAdaptedRows * kFactorPanelRows;
inline constexpr int kExpandThreads = 2 * kWarp;

/// A thread takes half of a panel.
inline constexpr int kExpandOutputs = kExpandThreads * kFactorPanelRows / 2;

/// A LowRank on the GPU.
struct Factors {
  const uint16_t* a;
  const uint16_t* b;
  int32_t inputs;
  int32_t rank;  ///< 0 for no term.
  int32_t outputs;
  float scale;
};

/// Up to kAdaptedRows rows that have one adapter, and so read its weights once.
struct AdapterTile {
  const Factors* terms;
  int32_t first_row;
  int32_t rows;  ///< 0 for padding.

  bool operator==(const AdapterTile&) const = default;
};

BEGIN_ARGUMENTS
/// The grid is tiles, panels of the rank or runs of kExpandOutputs, and the op's matrices.
struct LowRankArgs {
  const AdapterTile* tiles;
  const float* input;  ///< Null to look up the batch's tokens.
  const RowInfo* batch;
  float* shrunk;  ///< [row][kMaxFinishedOutputs][kMaxFactorRank]
  float* outputs[kMaxFinishedOutputs];
  int32_t terms[kMaxFinishedOutputs];  ///< Each matrix's place in a tile's list.
  int64_t width;                       ///< Of the input.
};
END_ARGUMENTS

Kernel<LowRankArgs> shrink_kernel();
Kernel<LowRankArgs> expand_kernel();

}  // namespace tokenmill::cuda
