#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <vector>

namespace tokenmill {

/// Decodes a pipe on a thread of its own: a recorder loses sound if it must wait for the model.
class SampleReader {
 public:
  /// Takes over the descriptor.
  explicit SampleReader(int descriptor);
  SampleReader(const SampleReader&) = delete;
  SampleReader& operator=(const SampleReader&) = delete;
  ~SampleReader();

  /// Returns when `count` samples wait, the input has ended, or the time is over.
  void wait_for(size_t count, std::chrono::milliseconds time);

  /// Returns when samples no longer come much faster than they would be spoken.
  void wait_out_burst();

  size_t waiting() const;
  /// Whether all that will ever come is waiting.
  bool has_ended() const;

  /// Up to `count` samples. Once there are none, throws what ended the decoding, if it failed.
  std::vector<float> take(size_t count);

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace tokenmill
