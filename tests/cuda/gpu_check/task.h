#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "model/config.h"

namespace tokenmill {

/// One line of a task's table.
struct Figures {
  std::string label;
  std::vector<std::pair<std::string, double>> values;
};

using EmitFigures = std::function<void(const Figures&)>;

/// Thrown by a task that does not apply to this machine.
struct TaskSkipped {
  std::string reason;
};

/// A part of gpu-check. It fails by throwing, crashing or running out of time.
struct GpuTask {
  std::string name;
  std::function<void(const EmitFigures&)> run;
  std::chrono::milliseconds patience =
      std::chrono::minutes(1);  ///< For each line, and for the end.
  bool is_required = false;     ///< If it fails, no other task is tried.
};

/// What the timings run. The defaults are for a real GPU.
struct TimingSizes {
  ModelConfig config;
  std::vector<int> streams = {1, 64, 256, 512};
  int prompt_tokens = 1000;
  int output_tokens = 1000;
  int prefill_rows = 4096;
  int repeats = 64;  ///< Of an op in one graph.
  /// An op goes round copies of its weights or pages of this size, which no card's cache holds.
  size_t cold_bytes = size_t{256} << 20;
};

/// The most that the first GPU can do, by its clocks.
struct Card {
  std::string name;
  int capability;
  int multiprocessors;
  double bytes_per_second;
  double half_flops;  ///< Dense, with fp32 sums.
  double fp8_flops;   ///< As the back end multiplies FP8 weights on it.

  double least_seconds(double bytes, double flops, bool is_fp8) const;
  /// The time of work, beside the least that the card would need for it.
  Figures rate(std::string label, double seconds, double bytes, double flops, bool is_fp8) const;
};

/// Fails without a GPU that the back end can use.
Card read_card();

GpuTask card_task();
void add_product_timings(const TimingSizes& sizes, std::vector<GpuTask>& tasks);
void add_sequence_timings(const TimingSizes& sizes, std::vector<GpuTask>& tasks);

/// The engine on random weights: its rates in FP8, where that time went, and its rates in BF16 and
/// int4.
void add_engine_timings(const TimingSizes& sizes, std::vector<GpuTask>& tasks);

}  // namespace tokenmill
