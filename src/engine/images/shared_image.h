#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/request.h"
#include "model/vision/vision_encoder.h"
#include "scheduler/image_runs.h"

namespace tokenmill {

/// An image, shared by the requests that show it: first its tiles, and once one of them has needed
/// that, its rows. Only the engine's thread encodes it and reads the rows.
class SharedImage {
 public:
  /// `memory` is what the tiles are charged to. It is dropped once they are encoded.
  SharedImage(const Digest& image_digest, ImageLayout image_layout, std::vector<Image> tiles,
              std::shared_ptr<void> memory = nullptr);

  /// Does a piece of the encoding. If that throws, so does every later call.
  void advance(VisionEncoder& encoder);

  bool is_under_way() const { return encoding_ != nullptr; }
  bool has_failed() const { return has_failed_; }
  /// Empty until it is encoded.
  std::span<const float> rows() const { return rows_; }

  const Digest digest;
  const ImageLayout layout;

 private:
  void drop_work();

  std::shared_ptr<void> memory_;
  std::vector<Image> tiles_;
  std::unique_ptr<ImageEncoding> encoding_;
  std::vector<float> rows_;
  std::string error_;
  std::atomic<bool> has_failed_ = false;
};

/// How a model with this configuration reads a prompt's images. The runs have no rows yet.
ImageRuns runs_of(std::span<const PromptImage> images, const ModelConfig& config);

}  // namespace tokenmill
