#include "engine/speculation/suffix_drafter.h"

#include <cmath>

namespace tokenmill {
namespace {

constexpr size_t kStoredTokens = 1 << 18;

/// A match of this length that predicts the next token means that the model is copying.
constexpr int kCopyingLength = 4;

/// How many tokens an edit may drop or insert and still be followed.
constexpr int kLongestEdit = 12;

// A scan needs no index, and takes a small part of what attention over the same text does.
Matches find_in_own_text(std::span<const TokenId> text, int prompt_size) {
  Matches matches;
  const int size = static_cast<int>(text.size());
  for (int next = size - 1; next > 0; --next) {
    if (text[next - 1] != text[size - 1]) continue;
    const int most = std::min(next, kLongestMatch);
    int length = 1;
    while (length < most && text[next - 1 - length] == text[size - 1 - length]) ++length;
    matches.offer({text[next], length, next >= prompt_size, next});
    if (matches.cannot_improve()) break;
  }
  return matches;
}

int length_class(int length) {
  constexpr std::array<int, feature::kLengthClasses - 1> kLongestOfClass = {1, 2, 3, 5, 9, 19};
  return static_cast<int>(std::lower_bound(kLongestOfClass.begin(), kLongestOfClass.end(), length) -
                          kLongestOfClass.begin());
}

void vote_for_matches(std::span<const Match> matches, int first_feature, CandidateSet& named) {
  const auto weight_of = [](const Match& match) {
    return static_cast<float>(match.length * match.length);
  };
  float total = 0;
  for (const Match& match : matches) total += weight_of(match);
  for (const Match& match : matches) {
    float* features = &named[match.next][first_feature];
    if (features[feature::kShare] == 0) {
      features[length_class(match.length)] = 1;
      features[feature::kBest] = &match == matches.data() ? 1 : 0;
      features[feature::kOutput] = match.in_output ? 1 : 0;
    } else {
      features[feature::kRepeats] += (1 - features[feature::kRepeats]) / 3;
    }
    features[feature::kShare] += weight_of(match) / total;
  }
}

void vote_for_resuming(const Job& job, std::span<const Match> matches, CandidateSet& named) {
  const DraftState& state = job.draft_state();
  if (state.copy_source < 0) return;
  for (const Match& match : matches) {
    const int skipped = match.position - state.copy_source;
    if (skipped >= 0 && skipped <= kLongestEdit) named[match.next][feature::kNearCopy] = 1;
  }
  const int size = static_cast<int>(job.tokens.size());
  const int since = size - state.copy_end;
  if (since < 1 || since > kLongestEdit) return;
  // What came since may have been inserted, or have replaced a token or two.
  for (int skipped = 0; skipped <= 2 && state.copy_source + skipped < size; ++skipped) {
    named[job.tokens[state.copy_source + skipped]][feature::kResumesCopy] +=
        (skipped == 1 ? 1.0F : 0.5F) / std::sqrt(static_cast<float>(since));
  }
}

}  // namespace

SuffixDrafter::SuffixDrafter(bool with_store) {
  if (with_store) store_.emplace(kStoredTokens);
}

void SuffixDrafter::propose(std::span<const DraftQuery> queries) {
  for (const DraftQuery& query : queries) {
    const Job& job = *query.job;
    const Matches own = find_in_own_text(job.tokens, job.prompt_size());
    vote_for_matches(own.list(), feature::kOwnText, *query.named);
    vote_for_resuming(job, own.list(), *query.named);
    if (store_) {
      const Matches stored = store_->find(job.draft_state().scope, job.tokens);
      vote_for_matches(stored.list(), feature::kStoredText, *query.named);
    }
  }
}

void SuffixDrafter::observe(Job& job) {
  const int size = job.known() + job.accepted();
  const TokenId chosen = job.sampled(job.accepted());
  const auto note_copy = [&](int length, TokenId next) {
    const Matches matches = find_in_own_text(std::span(job.tokens).first(length), 0);
    for (const Match& match : matches.list()) {
      if (match.length < kCopyingLength) break;
      if (match.next != next) continue;
      job.draft_state().copy_source = match.position + 1;
      job.draft_state().copy_end = length + 1;
      return true;
    }
    return false;
  };
  if (!note_copy(size, chosen) && job.accepted() > 0) note_copy(size - 1, job.tokens[size - 1]);
}

void SuffixDrafter::release(Job& job) {
  if (!store_ || job.known() <= job.prompt_size()) return;
  // What the prefix cache supplied was stored with an earlier request, and a very long prompt
  // should not push out the outputs.
  constexpr int kStoredPromptTokens = 2048;
  const int first = std::max({0, std::min(job.cached_tokens, job.prompt_size()) - kLongestMatch,
                              job.prompt_size() - kStoredPromptTokens});
  store_->add(job.draft_state().scope, std::span(job.tokens).first(job.known()).subspan(first),
              job.prompt_size() - first);
}

}  // namespace tokenmill
