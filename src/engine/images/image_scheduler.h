#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/clock.h"
#include "engine/images/image_cache.h"
#include "engine/images/image_counts.h"
#include "engine/job.h"
#include "engine/time_share.h"

namespace tokenmill {

/// Runs the vision encoder between steps, a piece at a time, for the images that the prefix cache
/// does not cover. A job waits for its own alone, and its tenant is charged the time. An image also
/// waits while those under way leave no memory for its encoding.
class ImageScheduler {
 public:
  /// `encoder` is null for a model that takes no images. All three must outlive it.
  ImageScheduler(VisionEncoder* encoder, ImageCache& cache, TimeShare& time_share,
                 int max_sequences);

  /// Gives the jobs' runs their rows, and pauses those for which some are still missing. A job
  /// whose image cannot be encoded ends with the error.
  void prepare(std::span<Sequence* const> running);

  const ImageCounts& counts() const { return counts_; }

 private:
  struct Need {
    Job* job;
    const PromptImage* shown;  ///< The first that it lacks.
  };

  void collect(std::span<Sequence* const> running);
  bool has_room(const Need& need) const;
  /// Null if none can go on.
  const Need* next_need();
  void work_on(const Need& need);

  VisionEncoder* encoder_;
  ImageCache& cache_;
  TimeShare& time_share_;
  std::vector<Need> needs_;      ///< Of the jobs that are not paused.
  std::vector<Need> under_way_;  ///< One for each image that is partly encoded.
  uint64_t last_tenant_ = 0;
  bool serves_oldest_ = true;
  std::optional<Instant> interrupted_;  ///< When the last slice ended, if it left work undone.
  ImageCounts counts_;
};

}  // namespace tokenmill
