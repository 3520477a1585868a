#pragma once

#include "engine/speculation/features.h"

namespace tokenmill {

/// The weights that the DraftScorer starts from, before it has seen the model at hand.
Features starting_weights(bool recycling, bool sampled, bool with_draft_model);

}  // namespace tokenmill
