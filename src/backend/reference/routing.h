#pragma once

#include <span>
#include <vector>

#include "backend/op_shapes.h"

namespace tokenmill::reference {

/// Chooses one row's experts, as Backend::mix_experts() says. Only its constructor allocates.
class Routing {
 public:
  struct Choice {
    int expert;
    double weight;
  };

  /// The vectors are those of an ExpertSet, or empty.
  Routing(const ExpertShape& shape, std::span<const float> selection_bias,
          std::span<const float> scales);

  const ExpertShape& shape() const { return shape_; }

  /// In order of number, and valid until the next call.
  std::span<const Choice> choose(std::span<const float> logits);

 private:
  void leave_out_groups();

  ExpertShape shape_;
  std::vector<float> selection_bias_;
  std::vector<float> scales_;
  std::vector<double> scores_;
  std::vector<double> ranks_;  ///< What the choice goes by.
  std::vector<double> group_ranks_;
  std::vector<Choice> choices_;
};

}  // namespace tokenmill::reference
