#include "backend/cpu/expert_routing.h"

#include <algorithm>
#include <cmath>

namespace tokenmill::cpu {
namespace {

/// Leaves the best first. Even scores that are NaN give distinct experts that exist.
void choose_experts(const float* scores, const ExpertShape& shape, ExpertRouting::Choice* best) {
  for (int expert = 0; expert < shape.count; ++expert) {
    int place = std::min(expert, shape.chosen);
    for (; place > 0 && scores[expert] > scores[best[place - 1].expert]; --place) {
      if (place < shape.chosen) best[place] = best[place - 1];
    }
    if (place < shape.chosen) best[place].expert = expert;
  }
  const float greatest = scores[best[0].expert];
  float sum = 0;
  for (int i = 0; i < shape.chosen; ++i) {
    best[i].weight = std::exp(scores[best[i].expert] - greatest);
    sum += best[i].weight;
  }
  if (!shape.normalize) {
    sum = 0;
    for (int expert = 0; expert < shape.count; ++expert) sum += std::exp(scores[expert] - greatest);
  }
  for (int i = 0; i < shape.chosen; ++i) best[i].weight /= sum;
}

size_t most_chunks(int experts, int choices) {
  return experts + choices / kChunkRows;
}

}  // namespace

size_t ExpertRouting::scratch_bytes(int experts, int choices) {
  return (sizeof(Choice) + 3 * sizeof(int32_t)) * choices + sizeof(int) * experts +
         sizeof(Chunk) * most_chunks(experts, choices);
}

void ExpertRouting::reserve(int experts, int choices) {
  choices_.resize(choices);
  chunks_.reserve(most_chunks(experts, choices));
  next_slots_.resize(experts);
  slot_rows_.resize(choices);
  slot_weights_.resize(choices);
  slot_chunks_.resize(choices);
}

void ExpertRouting::route(const float* scores, int rows, const ExpertShape& shape, int first,
                          int held, ThreadPool& pool) {
  chosen_ = shape.chosen;
  for_each_row(pool, rows, [&](size_t row, int /*worker*/) {
    choose_experts(scores + row * shape.count, shape, &choices_[row * chosen_]);
  });
  sort_choices(rows, first, held);
}

void ExpertRouting::sort_choices(int rows, int first, int held) {
  const std::span choices = std::span(choices_).first(static_cast<size_t>(rows) * chosen_);
  const auto is_held = [&](int expert) { return expert >= first && expert < first + held; };
  std::fill_n(next_slots_.begin(), held, 0);
  for (const Choice& choice : choices) {
    if (is_held(choice.expert)) ++next_slots_[choice.expert - first];
  }
  chunks_.clear();
  slots_ = 0;
  for (int expert = 0; expert < held; ++expert) {
    const int count = next_slots_[expert];
    next_slots_[expert] = slots_;
    for (int left = count; left > 0;) {
      const int length = std::min(left, chunk_rows_for(count, kChunkRows));
      std::fill_n(&slot_chunks_[slots_], length, static_cast<int>(chunks_.size()));
      chunks_.push_back({expert, slots_, length});
      slots_ += length;
      left -= length;
    }
  }
  for (int i = 0; i < rows * chosen_; ++i) {
    Choice& choice = choices[i];
    choice.slot = is_held(choice.expert) ? next_slots_[choice.expert - first]++ : -1;
    if (choice.slot < 0) continue;
    slot_rows_[choice.slot] = i / chosen_;
    slot_weights_[choice.slot] = choice.weight;
  }
}

}  // namespace tokenmill::cpu
