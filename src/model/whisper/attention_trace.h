#pragma once

#include <span>
#include <vector>

#include "model/whisper/config.h"

namespace tokenmill {

struct HeadPlace {
  int layer = 0;
  int head = 0;
};

/// The keys and queries of some heads of a window's cross-attention. The back end keeps no
/// attention weights, and these give them again.
class AttentionTrace {
 public:
  AttentionTrace(std::span<const HeadPlace> heads, const ModelConfig& config);

  /// Both take whole rows of a layer's projection.
  void record_keys(int layer, std::span<const float> rows);
  void record_queries(int layer, int first_position, std::span<const float> rows);

  int heads() const { return static_cast<int>(heads_.size()); }
  /// What a position's query gives each of the window's rows.
  std::vector<float> weights(int head, int position) const;

 private:
  struct Head {
    HeadPlace place;
    std::vector<float> keys;  ///< A dimension after another.
    std::vector<float> queries;
  };

  size_t width_;
  size_t head_dim_;
  std::vector<Head> heads_;
};

}  // namespace tokenmill
