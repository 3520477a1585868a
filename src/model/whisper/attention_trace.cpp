#include "model/whisper/attention_trace.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace tokenmill {

AttentionTrace::AttentionTrace(std::span<const HeadPlace> heads, const ModelConfig& config)
    : width_(config.hidden_size), head_dim_(config.head_dim) {
  for (const HeadPlace& place : heads) {
    heads_.push_back({place, std::vector<float>(head_dim_ * kWindowRows),
                      std::vector<float>(head_dim_ * config.max_positions)});
  }
}

void AttentionTrace::record_keys(int layer, std::span<const float> rows) {
  for (Head& head : heads_) {
    if (head.place.layer != layer) continue;
    for (size_t row = 0; row < kWindowRows; ++row) {
      const float* key = &rows[row * width_ + head.place.head * head_dim_];
      for (size_t i = 0; i < head_dim_; ++i) head.keys[i * kWindowRows + row] = key[i];
    }
  }
}

void AttentionTrace::record_queries(int layer, int first_position, std::span<const float> rows) {
  for (Head& head : heads_) {
    if (head.place.layer != layer) continue;
    for (size_t row = 0; row < rows.size() / width_; ++row) {
      std::copy_n(&rows[row * width_ + head.place.head * head_dim_], head_dim_,
                  &head.queries[(first_position + row) * head_dim_]);
    }
  }
}

std::vector<float> AttentionTrace::weights(int head, int position) const {
  const float scale = 1 / std::sqrt(static_cast<float>(head_dim_));
  std::array<float, kWindowRows> sums{};
  float* scores = sums.data();
  for (size_t i = 0; i < head_dim_; ++i) {
    const float factor = heads_[head].queries[position * head_dim_ + i] * scale;
    const float* keys = &heads_[head].keys[i * kWindowRows];
    for (int row = 0; row < kWindowRows; ++row) scores[row] += factor * keys[row];
  }
  const float greatest = std::ranges::max(sums);
  std::vector<float> weights(sums.begin(), sums.end());
  float total = 0;
  for (float& weight : weights) total += weight = std::exp(weight - greatest);
  for (float& weight : weights) weight /= total;
  return weights;
}

}  // namespace tokenmill
