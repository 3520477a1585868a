#include "backend/cpu/expert_routing.h"

#include <algorithm>
#include <cmath>

namespace tokenmill::cpu {
namespace {

using Choice = ExpertRouting::Choice;

/// Leaves the best first, each with its rank as its weight. Even ranks that are NaN give distinct
/// numbers that exist.
template <typename Rank>
void find_best(int count, int wanted, const Rank& rank_of, Choice* best) {
  for (int number = 0; number < count; ++number) {
    const float rank = rank_of(number);
    int place = std::min(number, wanted);
    for (; place > 0 && rank > best[place - 1].weight; --place) {
      if (place < wanted) best[place] = best[place - 1];
    }
    if (place < wanted) best[place] = {number, rank};
  }
}

void choose_by_softmax(const float* logits, const ExpertShape& shape, std::span<Choice> best) {
  find_best(shape.count, shape.chosen, [&](int expert) { return logits[expert]; }, best.data());
  const auto score = [&, greatest = best[0].weight](float logit) {
    return std::exp((logit - greatest) * shape.logit_scale);
  };
  float sum = 0;
  for (Choice& choice : best) sum += choice.weight = score(choice.weight);
  if (!shape.normalize) {
    sum = 0;
    for (int expert = 0; expert < shape.count; ++expert) sum += score(logits[expert]);
  }
  for (Choice& choice : best) choice.weight /= sum;
}

void choose_by_sigmoid(float* scores, const ExpertRouting::Rules& rules, std::span<Choice> best) {
  const ExpertShape& shape = rules.shape;
  for (int i = 0; i < shape.count; ++i) scores[i] = 1 / (1 + std::exp(-scores[i]));
  const auto rank = [&](int expert) {
    return scores[expert] + (rules.selection_bias != nullptr ? rules.selection_bias[expert] : 0);
  };
  const int size = shape.count / shape.groups;
  const auto group_rank = [&](int group) {
    std::array<Choice, 2> two{};
    find_best(size, 2, [&](int i) { return rank(group * size + i); }, two.data());
    return two[0].weight + two[1].weight;
  };
  std::array<Choice, kMaxExpertGroups> groups{};
  if (shape.groups > 1) find_best(shape.groups, shape.chosen_groups, group_rank, groups.data());
  std::array<bool, kMaxExpertGroups> is_open{};
  for (int i = 0; i < shape.chosen_groups; ++i) is_open[groups[i].expert] = true;
  const auto open_rank = [&](int expert) {
    return is_open[expert / size] ? rank(expert) : -INFINITY;
  };
  find_best(shape.count, shape.chosen, open_rank, best.data());
  float sum = 1e-20F;
  for (Choice& choice : best) sum += choice.weight = scores[choice.expert];
  for (Choice& choice : best) choice.weight /= shape.normalize ? sum : 1;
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

void ExpertRouting::route(float* scores, int rows, const Rules& rules, int first, int held,
                          ThreadPool& pool) {
  const ExpertShape& shape = rules.shape;
  chosen_ = shape.chosen;
  for_each_row(pool, rows, [&](size_t row, int /*worker*/) {
    const std::span best = std::span(choices_).subspan(row * chosen_, chosen_);
    if (shape.scoring == ExpertShape::Scoring::softmax) {
      choose_by_softmax(scores + row * shape.count, shape, best);
    } else {
      choose_by_sigmoid(scores + row * shape.count, rules, best);
    }
    for (Choice& choice : best) {
      choice.weight *=
          shape.weight_scale * (rules.scales != nullptr ? rules.scales[choice.expert] : 1);
    }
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
