#pragma once

#include "backend/cuda/kernels/product.h"

// A choice is one of the experts that a row goes to; those of row r start at r * chosen.
namespace tokenmill::cuda {

inline constexpr int kMaxChosenExperts = kWarp;
inline constexpr int kMaxHeldExperts = 4096;

struct ExpertChoice {
  int32_t expert;  ///< Among those held, or -1.
  float weight;
};

BEGIN_ARGUMENTS
/// A warp for each row, with a float of shared memory for each expert. A row's choices are in order
/// of number. The rest is as in ExpertShape and ExpertSet.
struct ChooseArgs {
  const float* logits;
  const float* selection_bias;  ///< Or null, as is the next.
  const float* scales;
  ExpertChoice* choices;
  const int32_t* rows;
  int32_t is_sigmoid;
  int32_t normalize;
  float logit_scale;
  float weight_scale;
  int32_t experts;
  int32_t chosen;
  int32_t groups;  ///< At most 64.
  int32_t chosen_groups;
  int32_t first_held;
  int32_t held;
};

/// One block, with two integers of shared memory for each expert.
struct SortChoicesArgs {
  const ExpertChoice* choices;
  const int32_t* count;
  int32_t* sorted;
  ExpertTile* tiles;
  int32_t* tile_count;
  int32_t held;
  int32_t tile_rows;
};

/// The grid is rows and parts of a row.
struct CombineArgs {
  const ExpertChoice* choices;
  const float* results;  ///< A row for each choice.
  float* output;
  const int32_t* rows;
  int64_t result_stride;
  int32_t width;
  int32_t chosen;
};
END_ARGUMENTS

Kernel<ChooseArgs> choose_kernel();
Kernel<SortChoicesArgs> sort_choices_kernel();
Kernel<CombineArgs> combine_kernel();

}  // namespace tokenmill::cuda
