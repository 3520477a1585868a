#include "engine/speculation/draft_vocabulary.h"

#include <algorithm>
#include <limits>

#include "backend/op_shapes.h"
#include "base/arithmetic.h"

namespace tokenmill {
namespace {

/// A BPE vocabulary lists its tokens roughly by falling frequency.
int common_tokens(int vocab_size) {
  constexpr int kFewest = 8192;
  constexpr int kMost = 32768;
  return std::min(vocab_size, std::clamp(vocab_size / 3, kFewest, kMost));
}

}  // namespace

DraftVocabulary::DraftVocabulary(int size, bool trims)
    : all_runs_(ceil_div(size, kOutputRun)),
      common_runs_(trims ? ceil_div(common_tokens(size), kOutputRun) : all_runs_) {
  runs_.reserve(all_runs_);
}

void DraftVocabulary::prepare(Job& job) const {
  if (is_whole()) return;
  job.draft_state().vocabulary_runs.assign(all_runs_, 0);
  for (const TokenId token : job.tokens) add(job, token);
}

void DraftVocabulary::add(Job& job, TokenId token) const {
  if (token / kOutputRun < all_runs_) job.draft_state().vocabulary_runs[token / kOutputRun] = 1;
}

void DraftVocabulary::observe(Job& job) const {
  constexpr float kLeastConsidered = 0.002F;
  for (int row = 0; !is_whole() && row <= job.accepted(); ++row) {
    add(job, job.sampled(row));
    for (const Guess& guess : job.favourites(row)) {
      if (guess.probability >= kLeastConsidered) add(job, guess.token);
    }
  }
}

std::span<const int32_t> DraftVocabulary::runs_for(std::span<const DraftQuery* const> queries) {
  // The model must be able to judge what the other drafters believe in.
  constexpr float kLeastRival = 0.05F;
  runs_.clear();
  if (is_whole()) return runs_;
  for (const DraftQuery* query : queries) {
    for (const CandidateSet::Candidate& candidate : query->named->candidates()) {
      if (candidate.probability >= kLeastRival) add(*query->job, candidate.token);
    }
  }
  for (int run = 0; run < all_runs_; ++run) {
    const auto needs = [run](const DraftQuery* query) {
      return query->job->draft_state().vocabulary_runs[run] != 0;
    };
    if (run < common_runs_ || std::ranges::any_of(queries, needs)) runs_.push_back(run);
  }
  return runs_;
}

void DraftVocabulary::select(const Job& job, std::span<const float> logits,
                             std::span<float> own) const {
  const size_t size = std::min(logits.size(), own.size());
  const size_t common = std::min<size_t>(size, size_t{kOutputRun} * common_runs_);
  std::fill(std::copy_n(logits.begin(), common, own.begin()), own.end(),
            -std::numeric_limits<float>::infinity());
  for (size_t first = common; first < size; first += kOutputRun) {
    if (job.draft_state().vocabulary_runs[first / kOutputRun] == 0) continue;
    std::copy_n(&logits[first], std::min<size_t>(kOutputRun, size - first), &own[first]);
  }
}

}  // namespace tokenmill
