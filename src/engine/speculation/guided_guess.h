#pragma once

#include "engine/speculation/draft_scorer.h"
#include "engine/speculation/drafter.h"

namespace tokenmill {

/// The best guess of a query whose job has a grammar. Candidates that it forbids leave the set,
/// and text that it forces is guessed even if no drafter has named it.
Guess guided_guess(const DraftQuery& query, const DraftScorer& scorer);

}  // namespace tokenmill
