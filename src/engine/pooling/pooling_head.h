// From a transformer's hidden rows to one vector. Every sum runs in one order, on one thread.
#pragma once

#include <span>
#include <vector>

#include "engine/pooling/pooling_config.h"

namespace tokenmill {

float activated(HeadActivation activation, float value);

/// Scales `values` to length 1, unless all are 0.
void normalize_length(std::span<float> values);

/// Appends what `mode` makes of one input's `rows`, leaving out the first `skipped`.
void pool_rows(PoolingMode mode, std::span<const float> rows, int width, int skipped,
               std::vector<float>& out);

/// The layers that follow pooling.
class PoolingHead {
 public:
  /// Loads the modules' weights, for pooled vectors of `width` values.
  PoolingHead(std::span<const HeadModule> modules, int width);

  /// Appends a layer whose one output is the product with `weights`.
  void add_score(std::vector<float> weights);

  int width() const { return width_; }
  std::vector<float> apply(std::vector<float> values) const;

 private:
  struct Layer {
    HeadModule::Kind kind;
    std::vector<float> weights;
    std::vector<float> bias;  ///< Or empty.
    HeadActivation activation = HeadActivation::identity;
    bool adds_input = false;
    std::vector<float> input_weights;  ///< Project the input that is added, if its width differs.
  };

  void add_dense(const std::filesystem::path& folder);
  static std::vector<float> apply_dense(const Layer& layer, std::span<const float> input);

  std::vector<Layer> layers_;
  int width_;
};

}  // namespace tokenmill
