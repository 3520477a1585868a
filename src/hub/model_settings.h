// The small files beside config.json that say how a model's inputs and outputs are treated.
#pragma once

#include "hub/repository.h"

namespace tokenmill {

/// sentence-transformers' list of modules and their settings, and with `weights` what they have of
/// those. Fails if the model has no head and it cannot be told how it is pooled.
void fetch_sentence_modules(Repository& repository, bool weights);

/// For images and audio.
void fetch_processor_settings(Repository& repository);

}  // namespace tokenmill
