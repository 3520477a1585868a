#include "tools/bench/model_bench_report.h"

#include <fmt/core.h>

#include "base/json.h"
#include "tools/bench/draft_report.h"

namespace tokenmill {
namespace {

/// The time that an op's bytes, and its arithmetic, would take at the machine's limits, as shares
/// of the time it took.
struct LimitShares {
  double bandwidth;
  double arithmetic;
};

LimitShares shares_of(const Profile::Op& op, const MachineLimits& limits) {
  if (op.seconds <= 0) return {};
  const double arithmetic =
      op.integer_ops / limits.int8_ops_per_s + op.float_ops / limits.fp32_ops_per_s;
  return {op.bytes / limits.bytes_per_s / op.seconds, arithmetic / op.seconds};
}

/// The ops, then what was left for scheduling and sampling, then the whole phase.
std::vector<Profile::Op> with_totals(std::vector<Profile::Op> ops, double seconds) {
  Profile::Op total{.name = "total", .seconds = seconds};
  Profile::Op other{.name = "sampling and the rest", .seconds = seconds};
  for (const Profile::Op& op : ops) {
    other.seconds -= op.seconds;
    total.bytes += op.bytes;
    total.integer_ops += op.integer_ops;
    total.float_ops += op.float_ops;
  }
  ops.push_back(other);
  ops.push_back(total);
  return ops;
}

struct BenchPhase {
  std::string name;
  double tokens_per_s;
  std::vector<Profile::Op> ops;
};

void print_as_json(const ModelBenchOptions& options, const ModelBenchResult& result,
                   const std::vector<BenchPhase>& phases) {
  Json report = {{"prompt_tokens", options.prompt_tokens},
                 {"output_tokens", options.output_tokens},
                 {"concurrency", options.concurrency},
                 {"threads", result.threads},
                 {"instruction_set", result.instruction_set},
                 {"load_s", result.load_seconds},
                 {"time_to_first_token_s", result.first_token_seconds},
                 {"weight_bytes", result.weight_bytes},
                 {"kv_bytes", result.kv_bytes},
                 {"peak_memory_bytes", result.peak_memory_bytes},
                 {"machine_bytes_per_s", result.limits.bytes_per_s},
                 {"machine_int8_ops_per_s", result.limits.int8_ops_per_s},
                 {"machine_fp32_ops_per_s", result.limits.fp32_ops_per_s}};
  for (const BenchPhase& phase : phases) {
    const LimitShares total = shares_of(phase.ops.back(), result.limits);
    report[phase.name + "_tokens_per_s"] = phase.tokens_per_s;
    report[phase.name + "_bandwidth_share"] = total.bandwidth;
    report[phase.name + "_arithmetic_share"] = total.arithmetic;
    if (!options.profile) continue;
    for (const Profile::Op& op : phase.ops) {
      const LimitShares shares = shares_of(op, result.limits);
      report["profile"][phase.name][std::string(op.name)] = {
          {"seconds", op.seconds},
          {"bandwidth_share", shares.bandwidth},
          {"arithmetic_share", shares.arithmetic}};
    }
  }
  if (result.drafts) report["speculation"] = drafts_as_json(*result.drafts);
  fmt::print("{}\n", dump_json(report));
}

void print_as_text(const ModelBenchOptions& options, const ModelBenchResult& result,
                   const std::vector<BenchPhase>& phases) {
  fmt::print("{} x ({} tokens in, {} out), {} threads, {}\n", options.concurrency,
             options.prompt_tokens, options.output_tokens, result.threads, result.instruction_set);
  for (const BenchPhase& phase : phases) {
    const LimitShares total = shares_of(phase.ops.back(), result.limits);
    fmt::print("{:<13}{:.1f} tokens/s ({:.0f}% of bandwidth, {:.0f}% of arithmetic)\n", phase.name,
               phase.tokens_per_s, 100 * total.bandwidth, 100 * total.arithmetic);
  }
  if (result.drafts) fmt::print("speculation  {}\n", describe_drafts(*result.drafts));
  fmt::print("first token  {:.0f} ms\n", 1e3 * result.first_token_seconds);
  fmt::print("load         {:.2f} s\n", result.load_seconds);
  fmt::print("peak memory  {} MiB (weights {} MiB, KV {} MiB)\n", result.peak_memory_bytes >> 20,
             result.weight_bytes >> 20, result.kv_bytes >> 20);
  fmt::print("machine      {:.1f} GB/s, {:.0f} GOP/s in int8, {:.0f} GFLOP/s in fp32\n",
             result.limits.bytes_per_s / 1e9, result.limits.int8_ops_per_s / 1e9,
             result.limits.fp32_ops_per_s / 1e9);
  if (!options.profile) return;
  for (const BenchPhase& phase : phases) {
    if (phase.tokens_per_s == 0) continue;
    fmt::print("\n{:<22}{:>10}{:>8}{:>11}{:>12}\n", phase.name, "ms", "time", "bandwidth",
               "arithmetic");
    for (const Profile::Op& op : phase.ops) {
      const LimitShares shares = shares_of(op, result.limits);
      fmt::print("{:<22}{:>10.1f}{:>7.1f}%{:>10.0f}%{:>11.0f}%\n", op.name, 1e3 * op.seconds,
                 100 * op.seconds / phase.ops.back().seconds, 100 * shares.bandwidth,
                 100 * shares.arithmetic);
    }
  }
}

}  // namespace

void print_model_bench(const ModelBenchOptions& options, const ModelBenchResult& result) {
  const std::vector<BenchPhase> phases = {{"prefill", result.prefill_tokens_per_s,
                                           with_totals(result.prefill_ops, result.prefill_seconds)},
                                          {"decode", result.decode_tokens_per_s,
                                           with_totals(result.decode_ops, result.decode_seconds)}};
  (options.json ? print_as_json : print_as_text)(options, result, phases);
}

}  // namespace tokenmill
