#include <algorithm>
#include <array>
#include <cmath>

#include "backend/cpu/limits.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/machine.h"
#include "cli/command.h"
#include "cli/ranks.h"
#include "model/checkpoint/checkpoint.h"
#include "model/resolve.h"
#include "settings/engine_flags.h"
#include "tools/plan/estimate.h"

namespace tokenmill {
namespace {

/// Three significant digits under a metric prefix, as in "16.1 GB".
std::string with_prefix(double value, std::string_view unit) {
  for (const std::string_view prefix : {"", "k", "M", "G", "T", "P"}) {
    if (value < 999.5) return fmt::format("{:.3g} {}{}", value, prefix, unit);
    value /= 1000;
  }
  return fmt::format("{:.3g} E{}", value, unit);
}

std::string_view binding_resource(const SpeedLimit& limit) {
  constexpr std::array kNames = {"bandwidth", "arithmetic", "link"};
  return kNames.at(static_cast<size_t>(limit.bound_by));
}

void print_plan_row(std::string_view label, std::string_view text) {
  fmt::print("  {:<28}{}\n", label, text);
}

void print_speed_limit(std::string_view label, const SpeedLimit& limit) {
  print_plan_row(label, fmt::format("{:.{}f} tokens/s, bound by {}", limit.tokens_per_s,
                                    limit.tokens_per_s < 100 ? 1 : 0, binding_resource(limit)));
}

class PlanCommand final : public Command {
  void declare(Flags& flags) override {
    add_model_flags(flags, model_, revision_).required();
    flags.add("json", json_, "Print one JSON object");
    flags.group("Model");
    add_quantization_flag(flags, quantization_);
    flags.add_choice("kv-cache-dtype", kv_type_,
                     {{"auto", KvType::automatic},
                      {"f32", KvType::f32},
                      {"f16", KvType::f16},
                      {"int8", KvType::int8},
                      {"fp8", KvType::int8}},
                     "How keys and values are stored; auto is as for serve, and fp8 means int8");
    add_parallel_flags(flags, sizes_);
    flags.group("Workload");
    flags.add_token_count("prompt-tokens", workload_.prompt_tokens, "Of each request").range(1);
    flags.add_token_count("output-tokens", workload_.output_tokens, "Of each request").range(1);
    flags.add("concurrency", concurrency_, "Streams at once (default: the most that fit)").range(1);
    declare_target(flags);
    declare_hardware(flags);
  }

  void declare_target(Flags& flags) {
    flags.group("Fleet");
    flags.add("target", tokens_per_s_, "Say what this many output tokens/s would take")
        .range(1e-3, 1e12);
    flags.add("request-rate", requests_per_s_, "The same in requests/s").range(1e-3, 1e6);
    flags.add("first-token-ms", first_token_ms_, "The longest time to a first token").range(1e-3);
    flags.add("inter-token-ms", inter_token_ms_, "The longest time between tokens").range(1e-3);
    flags.add("efficiency", efficiency_, "The share of its limits that a replica reaches")
        .range(1e-3, 1);
  }

  void declare_hardware(Flags& flags) {
    flags.group("Hardware");
    std::vector<std::pair<std::string, const Hardware*>> presets = {{"local", nullptr}};
    for (const Hardware& preset : hardware_presets()) presets.emplace_back(preset.name, &preset);
    flags.add_choice("hardware", preset_, presets,
                     "This machine, measured, or a preset; the flags below replace its figures");
    flags.add_size("memory", memory_, "Memory for weights and KV, as 80G").range(1);
    flags.add("bandwidth", gigabytes_per_s_, "Memory bandwidth in GB/s").range(1e-3, 1e12);
    flags.add("int8-tops", int8_tops_, "8-bit arithmetic in TOP/s").range(1e-6, 1e12);
    flags.add("tflops", tflops_, "Floating-point arithmetic in TFLOP/s").range(1e-6, 1e12);
    flags.add("link-bandwidth", link_gigabytes_per_s_, "Between ranks, each way, in GB/s")
        .range(1e-6, 1e12);
    flags.add("link-latency-us", link_latency_us_, "Between ranks, in microseconds").range(0, 1e9);
    flags.add("threads", threads_, "Threads that measure this machine").range(1, 1024);
  }

  void run() override {
    target_ = describe_target();
    const std::filesystem::path path = resolve_generator(model_, revision_, ModelParts::config);
    config_ = read_model_config(path);
    const Device device = preset_ != nullptr ? Device::cuda : Device::cpu;
    const Quantization rounding = rounding_for(quantization_, config_);
    cost_ = model_cost(path, config_, rounding_for(rounding, config_, device),
                       kv_type_for(kv_type_, config_, rounding, device));
    if (workload_.prompt_tokens > config_.max_positions - workload_.output_tokens) {
      log_warning("these requests are longer than the model's {} positions", config_.max_positions);
    }
    const Split split = sizes_.ranks() == 1
                            ? Split{}
                            : split_of(config_, plan_shards(path, quantization_, sizes_), sizes_);
    hardware_ = describe_hardware();
    const Estimate estimate(cost_, hardware_, workload_, split);
    const int64_t streams = concurrency_.value_or(std::max<int64_t>(estimate.max_streams(), 1));
    if (json_) {
      fmt::print("{}\n", dump_json(as_json(estimate, streams)));
    } else {
      print_text(estimate, streams);
    }
  }

  std::optional<Target> describe_target() const {
    if (tokens_per_s_ && requests_per_s_)
      fail<UsageError>("give --target or --request-rate, not both");
    if (!tokens_per_s_ && !requests_per_s_) {
      if (!first_token_ms_ && !inter_token_ms_ && !efficiency_) return std::nullopt;
      fail<UsageError>("sizing a fleet needs --target or --request-rate");
    }
    Target target{tokens_per_s_ ? *tokens_per_s_ : *requests_per_s_ * workload_.output_tokens};
    if (first_token_ms_) target.first_token_s = *first_token_ms_ / 1000;
    if (inter_token_ms_) target.inter_token_s = *inter_token_ms_ / 1000;
    if (efficiency_) target.efficiency = *efficiency_;
    return target;
  }

  Hardware describe_hardware() const {
    Hardware hardware{"given figures", static_cast<double>(available_memory_bytes())};
    if (preset_ != nullptr) {
      hardware = *preset_;
    } else if (!gigabytes_per_s_ || !int8_tops_ || !tflops_) {
      ThreadPool pool(threads_.value_or(default_thread_count()));
      const MachineLimits limits = measure_machine_limits(pool);
      hardware = {fmt::format("this machine, measured on {} threads", pool.size()),
                  hardware.memory_bytes, limits.bytes_per_s, limits.int8_ops_per_s,
                  limits.fp32_ops_per_s};
    }
    if (memory_) hardware.memory_bytes = static_cast<double>(*memory_);
    if (gigabytes_per_s_) hardware.bytes_per_s = *gigabytes_per_s_ * 1e9;
    if (int8_tops_) hardware.int8_ops_per_s = *int8_tops_ * 1e12;
    if (tflops_) hardware.float_ops_per_s = *tflops_ * 1e12;
    if (link_gigabytes_per_s_) hardware.link_bytes_per_s = *link_gigabytes_per_s_ * 1e9;
    if (link_latency_us_) hardware.link_latency_s = *link_latency_us_ / 1e6;
    return hardware;
  }

  void print_text(const Estimate& estimate, int64_t streams) const {
    fmt::print("An estimate: upper limits from bandwidth and arithmetic, not measured speeds.\n\n");
    print_plan_row("Model", fmt::format("{}, {:.3g} billion parameters", config_.architecture,
                                        cost_.parameters / 1e9));
    if (cost_.active_parameters < cost_.parameters) {
      print_plan_row("", fmt::format("{:.3g} billion active", cost_.active_parameters / 1e9));
    }
    print_plan_row("Hardware", hardware_.name);
    print_plan_row("",
                   fmt::format("{}, {}, {} in int8, {}", with_prefix(hardware_.memory_bytes, "B"),
                               with_prefix(hardware_.bytes_per_s, "B/s"),
                               with_prefix(hardware_.int8_ops_per_s, "OP/s"),
                               with_prefix(hardware_.float_ops_per_s, "FLOP/s")));
    if (sizes_.ranks() > 1) {
      print_plan_row("Ranks", fmt::format("{} of these: {} tensor x {} pipeline", sizes_.ranks(),
                                          sizes_.tensor, sizes_.pipeline));
      print_plan_row("Links",
                     fmt::format("{}, {:.3g} us", with_prefix(hardware_.link_bytes_per_s, "B/s"),
                                 hardware_.link_latency_s * 1e6));
    }
    print_plan_row("Requests", fmt::format("{} tokens in, {} out", workload_.prompt_tokens,
                                           workload_.output_tokens));
    fmt::print("\nMemory\n");
    print_plan_row("Weights", with_prefix(cost_.weight_bytes, "B"));
    if (sizes_.ranks() > 1) {
      print_plan_row("On the fullest rank", with_prefix(estimate.memory_bytes(0), "B"));
    }
    print_plan_row("KV cache", fmt::format("{} per token, {} per stream",
                                           with_prefix(cost_.kv_bytes_per_token, "B"),
                                           with_prefix(estimate.kv_bytes_per_stream(), "B")));
    print_plan_row("Streams that fit", std::to_string(estimate.max_streams()));
    if (streams > estimate.max_streams()) {
      print_plan_row("Does not fit", fmt::format("concurrency {} needs {}{}", streams,
                                                 with_prefix(estimate.memory_bytes(streams), "B"),
                                                 sizes_.ranks() > 1 ? " on a rank" : ""));
    }
    fmt::print("\nSpeed limits for one user\n");
    print_speed_limit("Prefill", estimate.prefill());
    print_speed_limit("Decode", estimate.decode(1));
    fmt::print("\nSpeed limits for all users together, at concurrency {}\n", streams);
    print_speed_limit("Decode", estimate.decode(streams));
    print_speed_limit("Output, counting prefill", estimate.serving(streams));
    if (target_) print_target(estimate);
  }

  void print_target(const Estimate& estimate) const {
    const TargetNeeds needs = estimate.needs(*target_);
    fmt::print("\nWhat {} tokens/s would take at least\n", target_->tokens_per_s);
    if (tokens_per_s_) {
      print_plan_row("For one user", fmt::format("{} and {}: {:.3g} times this hardware's speed",
                                                 with_prefix(needs.one_user_bytes_per_s, "B/s"),
                                                 with_prefix(needs.one_user_ops_per_s, "OP/s"),
                                                 needs.one_user_factor));
    }
    if (estimate.max_streams() == 0) {
      return print_plan_row("Summed over users", "more memory or ranks: not one stream fits");
    }
    const Fleet& fleet = needs.fleet;
    const std::string replica =
        sizes_.ranks() > 1 ? fmt::format("{} ranks", sizes_.ranks()) : "this hardware";
    print_plan_row("Summed over users",
                   fleet.replicas == 0
                       ? "faster replicas: even one stream is too slow"
                       : fmt::format("{} x {}, at concurrency {}{}", fleet.replicas, replica,
                                     fleet.streams, fleet.replicas > 1 ? " each" : ""));
    print_plan_row("Latency", fmt::format("{:.1f} ms to the first token, then {:.1f} ms each",
                                          fleet.first_token_s * 1000, fleet.inter_token_s * 1000));
  }

  Json as_json(const Estimate& estimate, int64_t streams) const {
    const auto speed = [](const SpeedLimit& limit) -> Json {
      return {{"tokens_per_s", limit.tokens_per_s}, {"bound_by", binding_resource(limit)}};
    };
    Json plan = {{"estimate", true},
                 {"architecture", config_.architecture},
                 {"active_parameters", std::llround(cost_.active_parameters)},
                 {"parameters", std::llround(cost_.parameters)},
                 {"hardware",
                  {{"name", hardware_.name},
                   {"memory_bytes", hardware_.memory_bytes},
                   {"bytes_per_s", hardware_.bytes_per_s},
                   {"int8_ops_per_s", hardware_.int8_ops_per_s},
                   {"float_ops_per_s", hardware_.float_ops_per_s},
                   {"link_bytes_per_s", hardware_.link_bytes_per_s},
                   {"link_latency_s", hardware_.link_latency_s}}},
                 {"tensor_parallel_size", sizes_.tensor},
                 {"pipeline_parallel_size", sizes_.pipeline},
                 {"prompt_tokens", workload_.prompt_tokens},
                 {"output_tokens", workload_.output_tokens},
                 {"concurrency", streams},
                 {"weight_bytes", std::llround(cost_.weight_bytes)},
                 {"rank_weight_bytes", std::llround(estimate.memory_bytes(0))},
                 {"kv_bytes_per_token", std::llround(cost_.kv_bytes_per_token)},
                 {"max_streams", estimate.max_streams()},
                 {"fits", streams <= estimate.max_streams()},
                 {"one_user",
                  {{"prefill", speed(estimate.prefill())}, {"decode", speed(estimate.decode(1))}}},
                 {"all_users",
                  {{"decode", speed(estimate.decode(streams))},
                   {"output", speed(estimate.serving(streams))}}}};
    if (target_) {
      const TargetNeeds needs = estimate.needs(*target_);
      plan["target"] = {{"tokens_per_s", target_->tokens_per_s},
                        {"one_user_bytes_per_s", needs.one_user_bytes_per_s},
                        {"one_user_ops_per_s", needs.one_user_ops_per_s},
                        {"one_user_factor", needs.one_user_factor},
                        {"replicas", needs.fleet.replicas},
                        {"devices", needs.fleet.replicas * sizes_.ranks()},
                        {"streams_per_device", needs.fleet.streams},
                        {"first_token_ms", needs.fleet.first_token_s * 1000},
                        {"inter_token_ms", needs.fleet.inter_token_s * 1000}};
    }
    return plan;
  }

  std::string model_;
  std::string revision_ = "main";
  Quantization quantization_ = Quantization::none;
  KvType kv_type_ = KvType::automatic;
  Workload workload_;
  std::optional<int64_t> concurrency_;
  ParallelSizes sizes_;
  std::optional<double> tokens_per_s_;
  std::optional<double> requests_per_s_;
  std::optional<double> first_token_ms_;
  std::optional<double> inter_token_ms_;
  std::optional<double> efficiency_;
  const Hardware* preset_ = nullptr;
  std::optional<size_t> memory_;
  std::optional<double> gigabytes_per_s_;
  std::optional<double> int8_tops_;
  std::optional<double> tflops_;
  std::optional<double> link_gigabytes_per_s_;
  std::optional<double> link_latency_us_;
  std::optional<int> threads_;
  bool json_ = false;

  ModelConfig config_;
  ModelCost cost_;
  Hardware hardware_;
  std::optional<Target> target_;
};

const Registration<PlanCommand> kPlan("plan", "Estimate a model's memory and speed limits");

}  // namespace
}  // namespace tokenmill
