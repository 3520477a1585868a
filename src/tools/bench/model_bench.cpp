#include "tools/bench/model_bench.h"

#include <algorithm>
#include <chrono>
#include <random>
#include <thread>

#include "backend/cpu/instruction_sets.h"
#include "base/cache_needs.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/machine.h"
#include "engine/runtime.h"
#include "tools/bench/model_bench_report.h"

namespace tokenmill {
namespace {

double median_of(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

/// Prefill and decode are timed in two passes over the same prompts. In one pass the early streams
/// would decode, or even finish, while the late ones still read their prompts. The first pass has
/// no prefix hits and stops at the first token; the second finds the prompts cached, so its streams
/// decode together from the start.
class ModelBench {
 public:
  ModelBench(Runtime& runtime, Profile& profile, const ModelBenchOptions& options)
      : runtime_(runtime), profile_(profile), options_(options) {
    make_requests(0);
  }

  void run(ModelBenchResult& result) {
    std::vector<double> prefill_rates;
    std::vector<double> decode_rates;
    std::vector<double> first_tokens;
    for (int repetition = 0; repetition < options_.repetitions; ++repetition) {
      if (repetition > 0) make_requests(repetition);
      profile_.clear();
      const Instant start = steady_now();
      double prefill_seconds = 0;
      for (const std::vector<Instant>& stream : generate(1)) {
        first_tokens.push_back(seconds_between(start, stream.front()));
        prefill_seconds = std::max(prefill_seconds, first_tokens.back());
      }
      prefill_rates.push_back(1.0 * options_.concurrency * options_.prompt_tokens /
                              prefill_seconds);
      result.prefill_seconds += prefill_seconds;
      take_profile(false, result.prefill_ops);
      decode_rates.push_back(options_.output_tokens > 1 ? decode(result) : 0);
    }
    result.prefill_tokens_per_s = median_of(prefill_rates);
    result.decode_tokens_per_s = median_of(decode_rates);
    result.first_token_seconds = median_of(first_tokens);
  }

 private:
  void make_requests(int repetition) {
    std::uniform_int_distribution<TokenId> token(0, runtime_.model().config().vocab_size - 1);
    requests_.assign(options_.concurrency, {});
    for (int stream = 0; stream < options_.concurrency; ++stream) {
      Request& request = requests_[stream];
      request.prompt.resize(options_.prompt_tokens);
      for (TokenId& id : request.prompt) id = token(random_);
      request.sampling.temperature = 0;
      request.sampling.ignore_eos = true;
      request.sampling.max_tokens = std::max(1, options_.output_tokens);
      request.cache_salt = fmt::format("{} {}", repetition, stream);
      runtime_.engine().validate(request);
    }
  }

  /// The time of every token of every stream.
  std::vector<std::vector<Instant>> generate(int tokens) {
    // Tokens carry their times, so looking seldom loses nothing and leaves the cores to the
    // kernels.
    constexpr std::chrono::milliseconds kPause(50);
    for (Request& request : requests_) request.sampling.max_tokens = tokens;
    std::vector<std::vector<Instant>> streams;
    for (const auto& generation : runtime_.engine().submit_all(requests_)) {
      std::vector<Instant>& times = streams.emplace_back();
      while (true) {
        const GenerationUpdate update = generation->wait();
        if (update.finish == FinishReason::error) throw Error(update.error);
        for (const ScoredToken& token : update.tokens) times.push_back(token.time);
        if (update.finish) break;
        std::this_thread::sleep_for(kPause);
      }
    }
    return streams;
  }

  double decode(ModelBenchResult& result) {
    const std::vector<std::vector<Instant>> streams = generate(options_.output_tokens);
    Instant all_started;
    Instant end;
    for (const std::vector<Instant>& stream : streams) {
      all_started = std::max(all_started, stream.front());
      end = std::max(end, stream.back());
    }
    // A step's tokens count together: those of the step that started the last stream are left out.
    double tokens = 0;
    for (const std::vector<Instant>& stream : streams) {
      tokens += static_cast<double>(stream.end() -
                                    std::upper_bound(stream.begin(), stream.end(), all_started));
    }
    const double seconds = seconds_between(all_started, end);
    result.decode_seconds += seconds;
    take_profile(true, result.decode_ops);
    return tokens / seconds;
  }

  void take_profile(bool decode_only, std::vector<Profile::Op>& totals) {
    for (const Profile::Op& op : profile_.ops()) {
      if (decode_only && !op.decode) continue;
      auto total = std::find_if(totals.begin(), totals.end(),
                                [&](const Profile::Op& known) { return known.name == op.name; });
      if (total == totals.end()) total = totals.insert(total, {op.name});
      total->seconds += op.seconds;
      total->bytes += op.bytes;
      total->integer_ops += op.integer_ops;
      total->float_ops += op.float_ops;
    }
    profile_.clear();
  }

  Runtime& runtime_;
  Profile& profile_;
  const ModelBenchOptions& options_;
  std::mt19937 random_;
  std::vector<Request> requests_;
};

}  // namespace

void bench_model(const RuntimeOptions& runtime_options, const ModelBenchOptions& options) {
  Profile profile;
  RuntimeOptions settings = runtime_options;
  const Device device = settings.loading.backend.device;
  // Timing a GPU's ops turns its graphs off.
  if (device != Device::cuda || options.profile) settings.loading.backend.profile = &profile;
  settings.engine.inter_token_budget_ms = 0;
  settings.engine.prefix_caching = true;
  if (options.concurrency > settings.engine.max_num_seqs) {
    fail<UsageError>("--concurrency {} needs a --max-num-seqs at least as large",
                     options.concurrency);
  }
  ModelBenchResult result{};
  {
    const Instant start = steady_now();
    Runtime runtime(settings);
    result.load_seconds = seconds_between(start, steady_now());
    const size_t blocks =
        blocks_needed(runtime.model().cache_layout(), options.prompt_tokens + options.output_tokens,
                      settings.engine.max_num_batched_tokens) *
        options.concurrency;
    const size_t block_bytes = runtime.kv_block_bytes();
    const size_t pool_blocks = runtime.engine().stats().kv_blocks;
    ModelBench bench(runtime, profile, options);
    if (blocks > pool_blocks) {
      fail<UsageError>(
          "the streams would not run together: they need a --kv-cache-memory-bytes of {}",
          blocks * block_bytes);
    }
    bench.run(result);
    if (settings.engine.speculation.enabled) result.drafts = runtime.engine().stats().drafts;
    result.kv_bytes = std::min(blocks * options.repetitions, pool_blocks) * block_bytes;
    result.weight_bytes = runtime.model().weight_bytes();
    result.peak_memory_bytes = peak_memory_bytes();
    result.threads = runtime.threads();
  }
  // After the model is gone, so that the probe's memory is not counted with it.
  ThreadPool pool(result.threads);
  result.limits = measure_machine_limits(pool);
  result.instruction_set = device == Device::cuda ? "cuda" : "reference";
  if (device == Device::cpu) result.instruction_set = cpu::chosen_kernels().name;
  print_model_bench(options, result);
}

}  // namespace tokenmill
