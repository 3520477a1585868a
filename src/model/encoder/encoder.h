#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "model/encoder/packed_batch.h"
#include "model/weights.h"

namespace tokenmill {

/// The ordinary layers with attention in both directions, on a back end of their own. A window
/// reaches as far ahead as back. Its user declares what comes before and after the layers through
/// scope(), calls load() and reserve(), and for each batch begin(), its own ops and run_layers().
/// One thread at a time may use it.
class Encoder {
 public:
  /// The largest batches it will see.
  struct Limits {
    int rows;
    int sequences;
    int context;  ///< The rows of one sequence.
  };

  /// Declares the blocks "layers.0." and on, under the decoder's names.
  explicit Encoder(ModelConfig config);
  Encoder(const Encoder&) = delete;
  Encoder& operator=(const Encoder&) = delete;

  const ModelConfig& config() const { return config_; }
  Scope scope() { return {config_, shard_, inventory_}; }

  /// Says that the first layer reads this norm's output, which helps quantization.
  void note_input_norm(const Norm& norm);

  /// `pool` must outlive the encoder. Of `options` it reads the back end and the quantization.
  void load(const FindTensor& find, const ModelOptions& options, ThreadPool& pool);
  size_t weight_bytes() const { return weight_bytes_; }
  /// Pages are touched only as they are used.
  void reserve(const Limits& limits);

  Backend& backend() { return *backend_; }
  BufferId residual() const { return residual_; }
  /// For each row the cosines, then the sines, of as many pairs as the config has frequencies.
  BufferId rotations() const { return rotations_; }

  /// Names the batch, which must outlive the ops that follow.
  void begin(const PackedBatch& packed);
  /// Fills the rotations from the rows' positions, for a user that does not write its own.
  void rotate_by_position();

  /// Takes the residual through the layers [first, end). The last layer of all leaves the rows that
  /// the batch asks for at the front. Returns how many rows are left.
  int run_layers(int first, int end);
  int run_layers() { return run_layers(0, config_.layers); }

  /// Normalises the residual's first rows in place.
  void normalise(const Norm& norm, int rows);

 private:
  void note_last_norms();

  ModelConfig config_;
  Shard shard_;
  Inventory inventory_;
  std::vector<Block> blocks_;
  BufferId residual_{};
  BufferId rotations_{};
  BufferId local_rotations_{};
  std::unique_ptr<Backend> backend_;
  size_t weight_bytes_ = 0;
  KvCacheId cache_{};
  VectorId frequencies_{};
  VectorId local_frequencies_{};
  const Batch* batch_ = nullptr;
};

}  // namespace tokenmill
