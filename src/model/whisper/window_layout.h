#pragma once

#include "base/arithmetic.h"
#include "base/batch.h"
#include "model/whisper/config.h"

namespace tokenmill {

/// Which of a window's rows the encoder computes. Most of a short sound's window is padding, and
/// the model goes astray without it. But an evenly spaced sample of it can stand for all: the block
/// table names the sample's keys and values over and over, so they weigh what the padding did.
class WindowLayout {
 public:
  /// All of them.
  WindowLayout() = default;

  /// Those of the sound and a second more, and a sample of the rest.
  explicit WindowLayout(int sound_frames) {
    constexpr int kMarginRows = 50;
    const int whole = round_up(sound_frames / 2 + kMarginRows, kBlockTokens);
    if (whole + 2 * kSampleRows <= kWindowRows) whole_ = whole;
  }

  int rows() const { return whole_ == kWindowRows ? kWindowRows : whole_ + kSampleRows; }

  /// A computed row's place in the window.
  int position(int row) const {
    if (row < whole_) return row;
    return whole_ + (2 * (row - whole_) + 1) * (kWindowRows - whole_) / (2 * kSampleRows);
  }

  /// Adds a table for all of the window's rows to the batch. They are stored from `first` on.
  void add_table(BlockId first, Batch& batch) const {
    const int whole = blocks_for(whole_);
    for (int i = 0; i < blocks_for(kWindowRows); ++i) {
      batch.blocks.push_back(first +
                             (i < whole ? i : whole + (i - whole) % blocks_for(kSampleRows)));
    }
  }

 private:
  static constexpr int kSampleRows = 64;

  int whole_ = kWindowRows;  ///< The first rows, none of which is left out.
};

}  // namespace tokenmill
