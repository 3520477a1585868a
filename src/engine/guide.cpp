#include "engine/guide.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "text/grammar/tables.h"

namespace tokenmill {
namespace {

constexpr const char* kGrammarTooAmbiguous = "the grammar is too ambiguous to follow";
constexpr const char* kGrammarStuck = "the model has no token with which the grammar could go on";

constexpr size_t kLookUpSteps = 8'000;
constexpr size_t kDraftSteps = 20'000;
/// Each slice walks the vocabulary from its start again, so a shorter one would be mostly that.
constexpr size_t kSliceSteps = 50'000;

}  // namespace

Guide::Guide(std::span<const TokenId> stop_tokens, int least_tokens)
    : stop_tokens_(stop_tokens), least_tokens_(least_tokens) {}

template <typename Work>
auto Guide::within(grammar::Budget& allowance, const Work& work) -> decltype(work()) {
  decltype(work()) result{};
  if (overwhelmed_ || allowance.exhausted()) return result;
  matcher_->charge_to(&allowance);
  try {
    result = work();
  } catch (const std::exception&) {
    result = {};
  }
  matcher_->charge_to(nullptr);
  return result;
}

bool Guide::is_stop(TokenId token) const {
  return std::ranges::binary_search(stop_tokens_, token);
}

const Matcher::Place& Guide::place(int depth) const {
  return depth == 0 ? matcher_->place() : draft_places_[depth - 1];
}

void Guide::catch_up() {
  for (; !unmatched_.empty(); ++matched_) {
    matcher_->accept(unmatched_.front());
    unmatched_.erase(unmatched_.begin());
  }
}

void Guide::fill_mask(int depth) {
  std::vector<uint32_t>& words = masks_[depth];
  matcher_->fill_mask(place(depth), words);
  for (const TokenId token : stop_tokens_) words[token / 32] &= ~(1U << (token % 32));
  if (matcher_->is_complete(place(depth)) &&
      (matched_ + depth >= least_tokens_ ||
       std::ranges::all_of(words, [](uint32_t word) { return word == 0; }))) {
    for (const TokenId token : stop_tokens_) words[token / 32] |= 1U << (token % 32);
  }
}

void Guide::become_ready() {
  ready_ = true;
  attempt_.reset();
  draft_allowance_ = grammar::Budget(kDraftSteps);
}

void Guide::look_up_mask() {
  if (std::exchange(looked_up_, true)) return;
  // Few jobs have a draft at once, but in time every job would hold all its masks.
  for (auto& words : std::span(masks_).subspan(1)) words = std::vector<uint32_t>();
  if (!matcher_ && tables_->knows_start()) matcher_.emplace(tables_);
  if (!matcher_) return;
  grammar::Budget allowance(kLookUpSteps);
  within(allowance, [&] {
    catch_up();
    if (!tables_->has_mask(place(0).state)) return false;
    fill_mask(0);
    become_ready();
    return true;
  });
}

void Guide::work_on_mask() {
  try {
    if (!matcher_) matcher_.emplace(tables_);
    grammar::Budget& budget = matcher_->budget();
    if (attempt_ && attempt_->compactions != tables_->compactions()) {
      // The earlier slices' work is lost, and in slices it could be lost again and again.
      budget = attempt_->budget;
      budget.end_slice();
    } else {
      if (!attempt_) attempt_ = {budget, tables_->compactions()};
      budget.begin_slice(kSliceSteps);
    }
    catch_up();
    fill_mask(0);
    become_ready();
  } catch (const grammar::Interrupted&) {
    return;
  } catch (const std::exception&) {
    overwhelmed_ = true;
  }
}

void Guide::suspend() {
  ready_ = looked_up_ = false;
  masks_ = {};
}

bool Guide::allows(int depth, TokenId token) {
  return within(draft_allowance_, [&] {
    return is_stop(token) ? matcher_->is_complete(place(depth))
                          : matcher_->after(place(depth), token).has_value();
  });
}

bool Guide::extend(int depth, TokenId token) {
  if (is_stop(token)) return false;
  auto next = within(draft_allowance_, [&] { return matcher_->after(place(depth), token); });
  if (!next) return false;
  draft_places_[depth] = std::move(*next);
  return true;
}

std::optional<TokenId> Guide::forced_token(int depth) {
  return within(draft_allowance_, [&] { return matcher_->forced_token(place(depth)); });
}

bool Guide::make_draft_mask(int depth, bool may_compute) {
  if (!may_compute && !tables_->has_mask(place(depth).state)) return false;
  grammar::Budget allowance(may_compute ? kSliceSteps : kLookUpSteps);
  return within(allowance, [&] {
    fill_mask(depth);
    return true;
  });
}

std::span<const uint32_t> Guide::mask(int depth) const {
  return overwhelmed_ ? std::span<const uint32_t>() : masks_[depth];
}

const char* Guide::accept(TokenId token) {
  if (overwhelmed_) return kGrammarTooAmbiguous;
  if ((masks_[unmatched_.size()][token / 32] >> (token % 32) & 1) == 0) return kGrammarStuck;
  unmatched_.push_back(token);
  ready_ = looked_up_ = false;
  return nullptr;
}

bool Guide::blames_grammar(std::string_view error) {
  return error == kGrammarTooAmbiguous || error == kGrammarStuck;
}

}  // namespace tokenmill
