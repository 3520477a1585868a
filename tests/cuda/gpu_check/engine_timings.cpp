#include <algorithm>

#include "backend/profile.h"
#include "base/clock.h"
#include "base/error.h"
#include "cuda/checks/tiny_model.h"
#include "cuda/gpu_check/task.h"
#include "engine/engine.h"

namespace tokenmill {
namespace {

struct TimedSetting {
  const char* name;
  Quantization weights;
  KvType kv_type;
  bool is_profiled = false;
};

class TimedEngine {
 public:
  TimedEngine(const TimingSizes& sizes, const TimedSetting& setting)
      : sizes_(sizes),
        setting_(setting),
        model_(random_model(
            sizes.config,
            {.backend = {Device::cuda, setting.kv_type, setting.is_profiled ? &profile_ : nullptr},
             .quantization = setting.weights},
            pool_)),
        engine_(*model_, pool_,
                {.max_model_len = sizes.prompt_tokens + sizes.output_tokens,
                 .memory_share = 2,
                 .max_num_seqs = sizes.streams.back(),
                 .max_num_batched_tokens = 2 * sizes.prefill_rows,
                 .fits_batched_tokens = true,
                 .prefix_caching = false,
                 .inter_token_budget_ms = 0,
                 .speculation = {.enabled = false}},
                {}) {
    generate(1, std::min(sizes.output_tokens, 4));
  }

  /// Output is summed over streams, and its time includes the prefill.
  Figures rates(int streams) {
    const uint64_t preemptions = engine_.stats().preemptions;
    const Instant start = steady_now();
    Instant all_started;
    Instant end;
    double decoding = 0;
    for (const GenerationUpdate& stream : generate(streams, sizes_.output_tokens)) {
      all_started = std::max(all_started, stream.tokens.front().time);
      end = std::max(end, stream.tokens.back().time);
      decoding += seconds_between(stream.tokens.front().time, stream.tokens.back().time);
    }
    return {fmt::format("{} streams, {} in and {} out", streams, sizes_.prompt_tokens,
                        sizes_.output_tokens),
            {{"output_per_s", streams * sizes_.output_tokens / seconds_between(start, end)},
             {"prompt_per_s", streams * sizes_.prompt_tokens / seconds_between(start, all_started)},
             {"ms_per_token", 1000 * decoding / streams / (sizes_.output_tokens - 1)},
             {"preemptions", engine_.stats().preemptions - preemptions}}};
  }

  /// First the op that would gain the most by reaching the card's limit.
  std::vector<Figures> profile(int streams) {
    profile_.clear();
    generate(streams, std::min(sizes_.output_tokens, 200));
    double total = 0;
    for (const Profile::Op& op : profile_.ops()) total += op.seconds;
    const Card card = read_card();
    std::vector<Figures> lines;
    for (const Profile::Op& op : profile_.ops()) {
      const bool is_fp8 =
          setting_.weights == Quantization::fp8 && op.name != "attention" && op.name != "head";
      Figures& line = lines.emplace_back(card.rate(
          fmt::format("{} streams, {}: {}", streams, op.decode ? "decode" : "prefill", op.name),
          op.seconds, op.bytes, op.float_ops, is_fp8));
      const double lost = op.seconds - card.least_seconds(op.bytes, op.float_ops, is_fp8);
      line.values.emplace_back("percent_of_time", 100 * op.seconds / total);
      line.values.emplace_back("percent_to_gain", 100 * lost / total);
    }
    std::ranges::sort(lines, std::greater(),
                      [](const Figures& line) { return line.values.back().second; });
    return lines;
  }

 private:
  std::vector<GenerationUpdate> generate(int streams, int tokens) {
    std::vector<Request> requests;
    requests.reserve(streams);
    for (int i = 0; i < streams; ++i) {
      requests.push_back(test_request(i, sizes_.prompt_tokens, tokens, sizes_.config.vocab_size));
    }
    std::vector<GenerationUpdate> answers;
    for (const auto& generation : engine_.submit_all(requests)) {
      answers.push_back(collect(*generation));
      if (answers.back().finish == FinishReason::error) throw Error(answers.back().error);
    }
    return answers;
  }

  const TimingSizes& sizes_;
  TimedSetting setting_;
  ThreadPool pool_{default_thread_count()};
  Profile profile_;
  std::unique_ptr<Model> model_;
  Engine engine_;
};

void time_engine(const TimingSizes& sizes, const TimedSetting& setting, const EmitFigures& emit) {
  TimedEngine engine(sizes, setting);
  for (const int streams : sizes.streams) {
    if (setting.is_profiled) {
      std::ranges::for_each(engine.profile(streams), emit);
    } else {
      emit(engine.rates(streams));
    }
  }
}

}  // namespace

void add_engine_timings(const TimingSizes& sizes, std::vector<GpuTask>& tasks) {
  for (const TimedSetting& setting : {
           TimedSetting{"fp8, 8-bit KV", Quantization::fp8, KvType::int8},
           TimedSetting{"fp8 by op, without graphs", Quantization::fp8, KvType::int8, true},
           TimedSetting{"int4, 8-bit KV", Quantization::int4, KvType::int8},
           TimedSetting{"bf16, 16-bit KV", Quantization::none, KvType::f16},
       }) {
    tasks.push_back({fmt::format("engine/{}", setting.name),
                     std::bind_front(time_engine, sizes, setting), std::chrono::minutes(2)});
  }
}

}  // namespace tokenmill
