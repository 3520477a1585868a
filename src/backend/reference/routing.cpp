#include "backend/reference/routing.h"

#include "backend/reference/plain_math.h"

namespace tokenmill::reference {
namespace {

/// How many are greater than entry `index`, or equal and earlier.
int entries_ahead(std::span<const double> ranks, int index) {
  int ahead = 0;
  for (int other = 0; other < std::ssize(ranks); ++other) {
    if (ranks[other] > ranks[index] || (other < index && !(ranks[other] < ranks[index]))) ++ahead;
  }
  return ahead;
}

}  // namespace

Routing::Routing(const ExpertShape& shape, std::span<const float> selection_bias,
                 std::span<const float> scales)
    : shape_(shape),
      selection_bias_(selection_bias.begin(), selection_bias.end()),
      scales_(scales.begin(), scales.end()),
      scores_(shape.count),
      ranks_(shape.count),
      group_ranks_(shape.groups),
      choices_(shape.count) {
  selection_bias_.resize(shape.count, 0);
  scales_.resize(shape.count, 1);
}

void Routing::leave_out_groups() {
  const int size = shape_.count / shape_.groups;
  const auto members = [&](int group) { return std::span(ranks_).subspan(group * size, size); };
  for (int group = 0; group < shape_.groups; ++group) {
    group_ranks_[group] = 0;
    for (int i = 0; i < size; ++i) {
      if (entries_ahead(members(group), i) < 2) group_ranks_[group] += members(group)[i];
    }
  }
  for (int group = 0; group < shape_.groups; ++group) {
    if (entries_ahead(group_ranks_, group) < shape_.chosen_groups) continue;
    std::ranges::fill(members(group), -INFINITY);
  }
}

std::span<const Routing::Choice> Routing::choose(std::span<const float> logits) {
  const bool is_softmax = shape_.scoring == ExpertShape::Scoring::softmax;
  for (int i = 0; i < shape_.count; ++i) {
    scores_[i] = is_softmax ? double{logits[i]} * shape_.logit_scale : sigmoid(logits[i]);
    ranks_[i] = scores_[i] + selection_bias_[i];
  }
  if (is_softmax) softmax(scores_);
  if (shape_.groups > 1) leave_out_groups();
  choices_.clear();
  double sum = 0;
  for (int i = 0; i < shape_.count; ++i) {
    if (entries_ahead(ranks_, i) >= shape_.chosen) continue;
    choices_.push_back({i, scores_[i] * shape_.weight_scale * scales_[i]});
    sum += scores_[i];
  }
  for (Choice& choice : choices_) choice.weight /= shape_.normalize ? sum + 1e-20 : 1;
  return choices_;
}

}  // namespace tokenmill::reference
