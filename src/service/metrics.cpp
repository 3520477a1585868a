#include "service/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <array>
#include <mutex>

#include "base/batch.h"
#include "base/log.h"
#include "service/events.h"

namespace tokenmill {
namespace {

/// 1, 2.5, 5 and 7.5 times each power of ten, from a millisecond to 750 s.
std::vector<double> second_buckets() {
  std::vector<double> bounds;
  for (int64_t micros = 1000; micros <= 100'000'000; micros *= 10) {
    for (const double step : {1.0, 2.5, 5.0, 7.5}) {
      bounds.push_back(step * static_cast<double>(micros) / 1e6);
    }
  }
  return bounds;
}

std::vector<double> token_buckets() {
  std::vector<double> bounds;
  for (int power = 1; power <= 100'000; power *= 10) {
    for (const double step : {1.0, 2.0, 5.0}) bounds.push_back(step * power);
  }
  return bounds;
}

prometheus::Family<prometheus::Counter>& counter_family(prometheus::Registry& registry,
                                                        const std::string& name,
                                                        const std::string& help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
}

}  // namespace

struct ModelMetrics::Series {
  using Counter = prometheus::Counter;
  using Gauge = prometheus::Gauge;
  using Histogram = prometheus::Histogram;

  Series(prometheus::Registry& all, const std::string& model_name)
      : registry(all), labels{{"model_name", model_name}} {}

  prometheus::Family<Gauge>& gauges(const std::string& name, const std::string& help) {
    return prometheus::BuildGauge().Name("vllm:" + name).Help(help).Register(registry);
  }

  Counter& counter(const std::string& name, const std::string& help, prometheus::Labels more = {}) {
    more.insert(labels.begin(), labels.end());
    return counter_family(registry, "vllm:" + name, help).Add(more);
  }

  Counter& disk_counter(const std::string& name, const std::string& help) {
    return counter_family(registry, "tokenmill:prefix_cache_disk_" + name, help).Add(labels);
  }

  Histogram& histogram(const std::string& name, const std::string& help) {
    auto& family = prometheus::BuildHistogram().Name("vllm:" + name).Help(help).Register(registry);
    return family.Add(labels, name.ends_with("seconds") ? second_buckets() : token_buckets());
  }

  Counter* finish_counter(FinishReason reason) {
    return &counter("request_success_total", "Sequences that ended.",
                    {{"finished_reason", finish_reason_name(reason)}});
  }

  std::array<Counter*, kMaxDraftTokens> position_counters() {
    std::array<Counter*, kMaxDraftTokens> counters{};
    for (int position = 0; position < kMaxDraftTokens; ++position) {
      counters[position] = &counter("spec_decode_num_accepted_tokens_per_pos_total",
                                    "Draft tokens accepted, by their position in the draft.",
                                    {{"position", std::to_string(position)}});
    }
    return counters;
  }

  prometheus::Registry& registry;
  const prometheus::Labels labels;

  Gauge& running = gauges("num_requests_running", "Sequences in the batch.").Add(labels);
  Gauge& waiting = gauges("num_requests_waiting", "Sequences in the queue.").Add(labels);
  Gauge& kv_usage = gauges("kv_cache_usage_perc", "Share of KV blocks in use, 0 to 1.").Add(labels);
  prometheus::Family<Gauge>& cache_configs = gauges("cache_config_info", "The KV cache's shape.");
  std::mutex cache_config_mutex;
  Gauge* cache_config = nullptr;

  Counter& prompt_tokens = counter("prompt_tokens_total", "Prompt tokens read, cached or not.");
  Counter& output_tokens = counter("generation_tokens_total", "Tokens generated.");
  Counter& queries = counter("prefix_cache_queries_total", "Tokens sought in the prefix cache.");
  Counter& hits = counter("prefix_cache_hits_total", "Tokens found in the prefix cache.");
  Counter& disk_hits = disk_counter("hits_total", "Tokens restored from disk.");
  Counter& disk_read = disk_counter("read_bytes_total", "Bytes of blocks read from disk.");
  Counter& disk_written = disk_counter("written_bytes_total", "Bytes of blocks written to disk.");
  Counter& disk_errors = disk_counter("errors_total", "Damaged entries, failures and time-outs.");
  Counter& preemptions = counter("num_preemptions_total", "Sequences put back in the queue.");
  std::array<Counter*, 4> finishes = {
      finish_counter(FinishReason::stop), finish_counter(FinishReason::length),
      finish_counter(FinishReason::cancelled), finish_counter(FinishReason::error)};

  Counter& decode_steps =
      counter_family(registry, "tokenmill:decode_steps_total",
                     "Steps that extended an output, counted for each sequence.")
          .Add(labels);
  Counter& images = counter_family(registry, "tokenmill:images_encoded_total",
                                   "Images that the vision encoder computed.")
                        .Add(labels);
  Counter& image_seconds = counter_family(registry, "tokenmill:image_encoder_seconds_total",
                                          "Time spent in the vision encoder.")
                               .Add(labels);
  Counter& drafts = counter("spec_decode_num_drafts_total", "Drafts verified.");
  Counter& draft_tokens = counter("spec_decode_num_draft_tokens_total", "Draft tokens verified.");
  Counter& accepted = counter("spec_decode_num_accepted_tokens_total", "Draft tokens accepted.");
  std::array<Counter*, kMaxDraftTokens> accepted_at = position_counters();

  Histogram& first_token = histogram("time_to_first_token_seconds", "Arrival to first token.");
  Histogram& inter_token = histogram("inter_token_latency_seconds", "One token to the next.");
  Histogram& total = histogram("e2e_request_latency_seconds", "Arrival to end.");
  Histogram& queue = histogram("request_queue_time_seconds", "Arrival to first step.");
  Histogram& prefill = histogram("request_prefill_time_seconds", "First step to first token.");
  Histogram& decode = histogram("request_decode_time_seconds", "First token to last.");
  Histogram& per_token =
      histogram("request_time_per_output_token_seconds", "A sequence's mean time between tokens.");
  Histogram& prompt_length = histogram("request_prompt_tokens", "Tokens in a prompt.");
  Histogram& output_length = histogram("request_generation_tokens", "Tokens in an output.");
};

ModelMetrics::ModelMetrics(prometheus::Registry& registry, const std::string& model_name)
    : series_(std::make_unique<Series>(registry, model_name)) {}

ModelMetrics::~ModelMetrics() = default;

void ModelMetrics::count_prompt(int64_t tokens) {
  series_->prompt_tokens.Increment(static_cast<double>(tokens));
}

void ModelMetrics::count_token(SequenceTimes& times, Instant time) {
  series_->output_tokens.Increment();
  if (times.first_token) {
    series_->inter_token.Observe(seconds_between(times.last_token, time));
  } else {
    times.first_token = time;
    series_->first_token.Observe(seconds_between(times.arrival, time));
  }
  times.last_token = time;
}

void ModelMetrics::count_finish(FinishReason reason, const SequenceTimes& times,
                                int64_t prompt_tokens, int64_t output_tokens) {
  series_->finishes.at(static_cast<size_t>(reason))->Increment();
  series_->total.Observe(seconds_between(times.arrival, steady_now()));
  series_->prompt_length.Observe(static_cast<double>(prompt_tokens));
  series_->output_length.Observe(static_cast<double>(output_tokens));
  if (!times.scheduled) return;
  series_->queue.Observe(seconds_between(times.arrival, *times.scheduled));
  if (!times.first_token) return;
  series_->prefill.Observe(seconds_between(*times.scheduled, *times.first_token));
  const double decoding = seconds_between(*times.first_token, times.last_token);
  series_->decode.Observe(decoding);
  if (output_tokens > 1) {
    series_->per_token.Observe(decoding / static_cast<double>(output_tokens - 1));
  }
}

void ModelMetrics::count_engine_work(const EngineStats& before, const EngineStats& after) {
  const auto gain = [&](uint64_t EngineStats::* count) {
    return static_cast<double>(after.*count - before.*count);
  };
  series_->queries.Increment(gain(&EngineStats::prefix_cache_queries));
  series_->hits.Increment(gain(&EngineStats::prefix_cache_hits));
  series_->preemptions.Increment(gain(&EngineStats::preemptions));

  const auto disk_gain = [&](uint64_t DiskCounts::* count) {
    return static_cast<double>(after.disk.*count - before.disk.*count);
  };
  series_->disk_hits.Increment(gain(&EngineStats::restored_tokens));
  series_->disk_read.Increment(disk_gain(&DiskCounts::read_bytes));
  series_->disk_written.Increment(disk_gain(&DiskCounts::written_bytes));
  series_->disk_errors.Increment(disk_gain(&DiskCounts::errors));

  series_->images.Increment(static_cast<double>(after.images.encoded - before.images.encoded));
  series_->image_seconds.Increment(after.images.encoder_seconds - before.images.encoder_seconds);

  const auto draft_gain = [&](uint64_t DraftCounts::* count) {
    return static_cast<double>(after.drafts.*count - before.drafts.*count);
  };
  series_->decode_steps.Increment(draft_gain(&DraftCounts::steps));
  series_->drafts.Increment(draft_gain(&DraftCounts::drafts));
  series_->draft_tokens.Increment(draft_gain(&DraftCounts::draft_tokens));
  series_->accepted.Increment(draft_gain(&DraftCounts::accepted_tokens));
  for (int i = 0; i < kMaxDraftTokens; ++i) {
    series_->accepted_at[i]->Increment(
        static_cast<double>(after.drafts.accepted_at[i] - before.drafts.accepted_at[i]));
  }
}

void ModelMetrics::set_load(int running, int waiting, double kv_usage) {
  series_->running.Set(running);
  series_->waiting.Set(waiting);
  series_->kv_usage.Set(kv_usage);
}

void ModelMetrics::set_residence(size_t bytes, int loads) {
  prometheus::BuildGauge()
      .Name("tokenmill:model_memory_bytes")
      .Help("Memory set aside for a model; 0 while it is not loaded.")
      .Register(series_->registry)
      .Add(series_->labels)
      .Set(static_cast<double>(bytes));
  prometheus::Counter& counter =
      counter_family(series_->registry, "tokenmill:model_loads_total", "Loads of a model.")
          .Add(series_->labels);
  counter.Increment(loads - counter.Value());
}

void ModelMetrics::set_cache_config(int kv_blocks, bool prefix_caching) {
  prometheus::Labels labels = series_->labels;
  labels["block_size"] = std::to_string(kBlockTokens);
  labels["num_gpu_blocks"] = std::to_string(kv_blocks);  // Routers read this name on any device.
  labels["enable_prefix_caching"] = prefix_caching ? "True" : "False";
  const std::lock_guard lock(series_->cache_config_mutex);
  if (series_->cache_config != nullptr) series_->cache_configs.Remove(series_->cache_config);
  series_->cache_config = &series_->cache_configs.Add(labels);
  series_->cache_config->Set(1);
}

struct Metrics::Series {
  prometheus::Registry registry;
  prometheus::Family<prometheus::Counter>& requests =
      counter_family(registry, "tokenmill:http_requests_total", "HTTP requests that ended.");
  prometheus::Family<prometheus::Counter>& cascades =
      counter_family(registry, "tokenmill:cascade_requests_total",
                     "Requests that a cascade gave to one of its models.");
  prometheus::Counter& dropped_lines = counter_family(registry, "tokenmill:log_lines_dropped_total",
                                                      "Log lines that standard error did not take.")
                                           .Add({});
  prometheus::Gauge& open = prometheus::BuildGauge()
                                .Name("tokenmill:http_requests_open")
                                .Help("HTTP requests in progress, with this one.")
                                .Register(registry)
                                .Add({});
};

Metrics::Metrics() : series_(std::make_unique<Series>()) {}

Metrics::~Metrics() = default;

std::unique_ptr<ModelMetrics> Metrics::add_model(const std::string& name) {
  return std::make_unique<ModelMetrics>(series_->registry, name);
}

void Metrics::open_request() {
  series_->open.Increment();
}

void Metrics::close_request(std::string_view route, int status) {
  series_->open.Decrement();
  series_->requests.Add({{"route", std::string(route)}, {"status", std::to_string(status)}})
      .Increment();
}

void Metrics::count_cascade(const std::string& name, const std::string& outcome, int requests) {
  series_->cascades.Add({{"model_name", name}, {"outcome", outcome}}).Increment(requests);
}

std::string Metrics::text() const {
  prometheus::Counter& dropped = series_->dropped_lines;
  dropped.Increment(static_cast<double>(dropped_log_lines()) - dropped.Value());
  return prometheus::TextSerializer().Serialize(series_->registry.Collect());
}

}  // namespace tokenmill
