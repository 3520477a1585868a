#include "base/error.h"
#include "cli/command.h"
#include "cli/ranks.h"
#include "settings/engine_flags.h"
#include "settings/names.h"
#include "tools/bench/model_bench.h"
#include "tools/bench/options.h"

namespace tokenmill {
namespace {

class BenchCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags_ = &flags;
    flags.add_token_count("prompt-tokens", measure_.prompt_tokens, "Length of each random prompt")
        .range(1, 1 << 20);
    flags
        .add_token_count("output-tokens", measure_.output_tokens,
                         "Tokens to generate for each prompt")
        .range(1, 1 << 20);
    flags.add("concurrency", measure_.concurrency, "Streams at once").range(1, kMaxLoadConcurrency);
    flags.add("json", measure_.json, "Print the figures as JSON");
    flags.add("repetitions", measure_.repetitions, "Runs of a model to take the median of")
        .range(1, 1000);
    flags.add("profile", measure_.profile, "Split a model's time by operation");
    add_engine_flags(flags, runtime_);

    flags.group("Load on a server");
    flags.add("url", load_.url, "An OpenAI-compatible server; MODEL is then a name that it serves")
        .value("URL");
    flags
        .add("api-key", load_.api_key,
             "Sent as a bearer token; TOKENMILL_API_KEY goes only to loopback")
        .secret()
        .value("KEY");
    flags.add("prompts", load_.prompts, "Lines of text or JSON to send instead of random prompts")
        .value("FILE");
    flags
        .add("num-prompts", load_.num_prompts,
             "Requests to send (default: the file's; else 4 a stream but at least 16, or 100 at a "
             "rate)")
        .range(1, 1'000'000);
    flags
        .add("request-rate", load_.request_rate,
             "Poisson arrivals a second (default: a new request as each one ends)")
        .range(0.001, 1e6);
    flags.add("ignore-eos", load_.ignore_eos,
              "Ask for all --output-tokens, past any end token (default: with random prompts)");
    flags.add("seed", load_.seed, "For random prompts and arrivals (default: a new one each run)");
    flags.add("timeout", load_.timeout_s, "Seconds after which a request fails").range(1);
  }

  void run() override {
    if (!load_.url.empty()) return run_on_server();
    if (runtime_.model.empty()) fail<UsageError>("give a MODEL, or a server's --url");
    refuse({"prompts", "num-prompts", "request-rate", "ignore-eos", "timeout"}, "needs --url");
    // What speculation makes of random prompts says little, so it has to be asked for.
    if (!flags_->given("speculation") && !flags_->given("speculative-config")) {
      runtime_.engine.speculation.enabled = false;
    }
    // An earlier run's prompts would not be computed.
    runtime_.engine.disk_cache.folder.clear();
    join_ranks(runtime_);
    bench_model(runtime_, measure_);
  }

 private:
  void refuse(std::initializer_list<std::string_view> names, std::string_view reason) const {
    for (const std::string_view name : names) {
      if (flags_->given(name)) fail<UsageError>("--{} {}", name, reason);
    }
  }

  void run_on_server() {
    refuse({"repetitions", "profile"}, "cannot go with --url");
    if (!load_.prompts.empty()) refuse({"prompt-tokens"}, "cannot go with --prompts");
    const bool unlimited = load_.request_rate && !flags_->given("concurrency");
    load_.concurrency = unlimited ? kMaxLoadConcurrency : measure_.concurrency;
    load_.prompt_tokens = measure_.prompt_tokens;
    load_.output_tokens = measure_.output_tokens;
    load_.json = measure_.json;
    load_.model = runtime_.model;
    load_.key_from_environment = flags_->find("api-key")->origin == variable_name("api-key");
    bench_server(load_);
  }

  Flags* flags_ = nullptr;
  RuntimeOptions runtime_;
  ModelBenchOptions measure_;
  LoadOptions load_;
};

const Registration<BenchCommand> kBench("bench", "Measure the speed of a model or of a server");

}  // namespace
}  // namespace tokenmill
