#include "cuda/gpu_check/benchmark.h"

#include <algorithm>

#include "backend/profile.h"
#include "base/error.h"
#include "cuda/checks/tiny_model.h"
#include "engine/engine.h"

namespace tokenmill {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

struct Setting {
  const char* name;
  Quantization weights;
  KvType kv_type;
  bool is_profiled = false;
};

class Session {
 public:
  Session(const GpuBenchmark& benchmark, const Setting& setting, ThreadPool& pool)
      : benchmark_(benchmark),
        model_(random_model(
            benchmark.config,
            {.backend = {Device::cuda, setting.kv_type, setting.is_profiled ? &profile_ : nullptr},
             .quantization = setting.weights},
            pool)),
        engine_(*model_, pool,
                {.max_model_len = benchmark.prompt_tokens + benchmark.output_tokens,
                 .memory_share = 2,
                 .max_num_seqs = std::ranges::max(benchmark.streams),
                 .max_num_batched_tokens = 2048,
                 .prefix_caching = false,
                 .inter_token_budget_ms = 0,
                 .speculation = {.enabled = false}},
                {}) {
    generate(1, 4);
  }

  void print_rates(int streams, std::ostream& out) {
    const uint64_t preemptions = engine_.stats().preemptions;
    const Clock::time_point start = Clock::now();
    Clock::time_point all_started;
    Clock::time_point end;
    double decoding = 0;
    for (const GenerationUpdate& stream : generate(streams, benchmark_.output_tokens)) {
      all_started = std::max(all_started, stream.tokens.front().time);
      end = std::max(end, stream.tokens.back().time);
      decoding += seconds_between(stream.tokens.front().time, stream.tokens.back().time);
    }
    out << fmt::format("{:>9}{:>12.0f}{:>12.0f}{:>12.2f}{:>13}\n", streams,
                       streams * benchmark_.output_tokens / seconds_between(start, end),
                       streams * benchmark_.prompt_tokens / seconds_between(start, all_started),
                       1000 * decoding / streams / (benchmark_.output_tokens - 1),
                       engine_.stats().preemptions - preemptions)
        << std::flush;
  }

  void print_profile(int streams, std::ostream& out) {
    profile_.clear();
    generate(streams, std::min(benchmark_.output_tokens, 200));
    double total = 0;
    for (const Profile::Op& op : profile_.ops()) total += op.seconds;
    for (const Profile::Op& op : profile_.ops()) {
      out << fmt::format("{:>9}  {:<9}{:<19}{:>9.1f}{:>7.1f}%{:>9.0f}{:>9.1f}\n", streams,
                         op.decode ? "decode" : "prefill", op.name, 1000 * op.seconds,
                         100 * op.seconds / total, op.bytes / op.seconds / 1e9,
                         op.float_ops / op.seconds / 1e12);
    }
    out << std::flush;
  }

 private:
  std::vector<GenerationUpdate> generate(int streams, int tokens) {
    std::vector<Request> requests;
    requests.reserve(streams);
    for (int i = 0; i < streams; ++i) {
      requests.push_back(
          test_request(i, benchmark_.prompt_tokens, tokens, benchmark_.config.vocab_size));
    }
    std::vector<GenerationUpdate> answers;
    for (const auto& generation : engine_.submit_all(requests)) {
      answers.push_back(collect(*generation));
      if (answers.back().finish == FinishReason::error) throw Error(answers.back().error);
    }
    return answers;
  }

  const GpuBenchmark& benchmark_;
  Profile profile_;
  std::unique_ptr<Model> model_;
  Engine engine_;
};

void run_setting(const GpuBenchmark& benchmark, const Setting& setting, ThreadPool& pool,
                 std::ostream& out) {
  Session session(benchmark, setting, pool);
  out << (setting.is_profiled
              ? "  streams  step     op                        ms   share     GB/s  TFLOP/s\n"
              : "  streams    output/s    prompt/s    ms/token  preemptions\n");
  for (const int streams : benchmark.streams) {
    if (Clock::now() > benchmark.deadline) {
      out << fmt::format("{:>9}  left out for lack of time\n", streams);
    } else if (setting.is_profiled) {
      session.print_profile(streams, out);
    } else {
      session.print_rates(streams, out);
    }
  }
}

}  // namespace

void run_gpu_benchmark(const GpuBenchmark& benchmark, ThreadPool& pool, std::ostream& out) {
  out << fmt::format("{} tokens in and {} out. Output is summed over streams, prefill included.\n",
                     benchmark.prompt_tokens, benchmark.output_tokens);
  Clock::duration longest{};
  for (const Setting& setting : {
           Setting{"fp8 weights, 8-bit KV", Quantization::fp8, KvType::int8},
           Setting{"the same by op, without graphs", Quantization::fp8, KvType::int8, true},
           Setting{"bf16 weights, 16-bit KV", Quantization::none, KvType::f16},
           Setting{"int4 weights, 8-bit KV", Quantization::int4, KvType::int8},
       }) {
    const Clock::time_point start = Clock::now();
    out << '\n' << setting.name << '\n' << std::flush;
    if (start + longest > benchmark.deadline) {
      out << "  left out for lack of time\n";
      continue;
    }
    run_setting(benchmark, setting, pool, out);
    longest = std::max(longest, Clock::now() - start);
  }
}

}  // namespace tokenmill
