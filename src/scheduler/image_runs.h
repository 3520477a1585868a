#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "base/batch.h"

namespace tokenmill {

/// A SHA-256.
using Digest = std::array<unsigned char, 32>;

/// Consecutive positions of a prompt that take an image's rows in place of their tokens' own.
struct ImageRun {
  int first = 0;
  int count = 0;
  /// Of its image, its place and the runs before it. Tokens alone do not tell two images apart.
  Digest key{};
  TokenId token = 0;  ///< What the model is told stands there.
  /// Its rows see each other, so a step that has one of them must have all the later ones.
  bool is_bidirectional = false;
  int columns = 0;              ///< Under M-RoPE, of the grid that its rows fill. Otherwise 0.
  int rotary_first = 0;         ///< The rotary position of its first row,
  int rotary_end = 0;           ///< and of the token after its last.
  std::span<const float> rows;  ///< Its owner sets them before any is planned.

  int end() const { return first + count; }
};

/// A sequence's, in order. None of the functions below allocates.
using ImageRuns = std::vector<ImageRun>;

/// Stands for all that the positions before `end` have of images. Zeros if they have none.
Digest images_before(const ImageRuns& runs, int end);

/// The first position at which the two have different images, or INT_MAX.
int first_difference(const ImageRuns& a, const ImageRuns& b);

/// Where a chunk from `first` to `end` must stop instead, so as not to cut a bidirectional run:
/// before the run, or after it if the chunk starts there.
int uncut_end(const ImageRuns& runs, int first, int end);

/// Adds what its images mean for the batch's last sequence, whose runs these are.
void describe_images(const ImageRuns& runs, Batch& batch);

}  // namespace tokenmill
