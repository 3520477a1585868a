#pragma once

#include "backend/cuda/context.h"

// The ops of Backend that work on whole rows, and need no matrix.
namespace tokenmill::cuda {

void queue_scale(Context& context, BufferId id, int rows, float factor, float softcap);
void queue_add(Context& context, const LinearInput& input, float factor, BufferId output);
void queue_rotations(Context& context, VectorId frequencies, float magnitude, BufferId output);
void queue_keep_logit_rows(Context& context, BufferId id);

}  // namespace tokenmill::cuda
