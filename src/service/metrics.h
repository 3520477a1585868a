#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "engine/engine.h"

namespace prometheus {
class Registry;
}

namespace tokenmill {

/// The life of one sequence so far.
struct SequenceTimes {
  Instant arrival;
  std::optional<Instant> scheduled;
  std::optional<Instant> first_token;
  Instant last_token;
};

/// The series of one model name, which outlast its versions. Thread-safe.
class ModelMetrics {
 public:
  ModelMetrics(prometheus::Registry& registry, const std::string& model_name);
  ModelMetrics(const ModelMetrics&) = delete;
  ModelMetrics& operator=(const ModelMetrics&) = delete;
  ~ModelMetrics();

  void count_prompt(int64_t tokens);

  /// Counts a token made at `time`, and notes it in `times`.
  void count_token(SequenceTimes& times, Instant time);

  void count_finish(FinishReason reason, const SequenceTimes& times, int64_t prompt_tokens,
                    int64_t output_tokens);

  /// Adds what an engine's counters gained between two readings.
  void count_engine_work(const EngineStats& before, const EngineStats& after);

  void set_load(int running, int waiting, double kv_usage);
  /// For a model that loads on demand: the memory set aside for it now, and its loads so far.
  void set_residence(size_t bytes, int loads);
  void set_cache_config(int kv_blocks, bool prefix_caching);

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

/// All of the server's Prometheus series. Thread-safe.
class Metrics {
 public:
  Metrics();
  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;
  ~Metrics();

  /// The result must not outlive this.
  std::unique_ptr<ModelMetrics> add_model(const std::string& name);

  void open_request();
  /// `route` must come from a fixed set, as each value makes a series.
  void close_request(std::string_view route, int status);

  /// Adding 0 makes the series appear.
  void count_cascade(const std::string& name, const std::string& outcome, int requests);

  std::string text() const;

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace tokenmill
