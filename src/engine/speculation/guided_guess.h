#pragma once

#include "engine/speculation/drafter.h"
#include "engine/speculation/mixer.h"

namespace tokenmill {

/// The best guess of a poll whose job has a grammar. Candidates that it forbids leave the ballot,
/// and text that it forces is guessed even if no drafter has named it.
Guess guided_guess(const Poll& poll, const Mixer& mixer);

}  // namespace tokenmill
