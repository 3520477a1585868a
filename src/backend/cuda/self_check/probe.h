#pragma once

#include <array>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "backend/cuda/self_check/self_check.h"

namespace tokenmill::cuda {

/// Ops that run both on the GPU and on the reference back end. The inputs of row i are those of row
/// i % period, so the reference computes only a few rows, and every other must repeat their bits.
struct Probe {
  struct Step {
    int first;
    int rows;
    bool is_crowd = false;  ///< Each row is a sequence of its own.
  };

  /// Runs a step, and gives the buffers that hold its results.
  using Run = std::function<std::vector<BufferId>(const Step&)>;

  std::string name;
  double tolerance;  ///< Several times what rounding gives. A fault gives about 1.
  int period;
  std::vector<Step> steps;  ///< After the first, which is one period.
  std::function<Run(Backend&)> prepare;
};

void check_probe(const Probe& probe, const BackendOptions& options, ThreadPool& pool);

/// Of mean 0 and variance `size` squared.
std::vector<float> probe_noise(size_t count, unsigned seed, float size = 1);

/// Writes a step's rows, out of one period of them.
void write_rows(Backend& ops, BufferId id, std::span<const float> period, int width,
                const Probe::Step& step);

/// fp32 weights, which the source keeps alive.
MatrixSource probe_matrix(std::vector<float> values, int columns);

/// A decode step for ops that know nothing of sequences.
Batch batch_of_rows(int rows);

/// A recurrent layer of any kind, with noise for weights and inputs.
class RecurrenceProbe {
 public:
  RecurrenceProbe(Backend& ops, const RecurrentShape& shape, int rows);

  void write(const Probe::Step& step) const;
  /// Returns the buffer of results.
  BufferId run(KvCacheId cache, int layer) const;

 private:
  Backend& ops_;
  RecurrentShape::Kind kind_;
  std::array<int, 4> widths_;
  std::array<BufferId, 4> inputs_{};
  BufferId result_;
  VectorId taps_;
  VectorId rates_;
  VectorId by_head_;
  Norm norm_;
};

/// Parts of the model's own matrices, for each way in which they are stored.
std::vector<Probe> product_probes(std::span<const MatrixSource> sources);
std::vector<Probe> expert_probes(const ExpertShape& shape, std::span<const MatrixSource> sources);

Probe attention_probe(HeadLayout layout, bool is_latent, KvType kv_type, int multiprocessors);
Probe recurrence_probe(RecurrentShape shape);
FastPath sampling_path(int vocab_size);

}  // namespace tokenmill::cuda
