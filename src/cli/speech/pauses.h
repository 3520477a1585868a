#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

namespace tokenmill {

/// Where a stretch of sound is quiet, for its own loudness and noise. Positions count samples.
class Pauses {
 public:
  explicit Pauses(std::span<const float> samples);

  /// A place to end an utterance, in a pause that lasts until `earliest` or later. The further
  /// into the samples, the shorter a pause will do.
  std::optional<size_t> find_cut(size_t earliest) const;

  /// For speech that never pauses.
  size_t quietest_from(size_t earliest) const;

  struct Range {
    size_t start;
    size_t end;
  };

  /// What comes before `end`, without the quiet on either side.
  Range sound_before(size_t end) const;

 private:
  bool is_quiet(size_t frame) const { return levels_[frame] < threshold_; }

  std::vector<float> levels_;  ///< In decibels.
  float threshold_ = 0;
};

}  // namespace tokenmill
