#include <fmt/core.h>

#include <algorithm>

#include "cli/command.h"
#include "cli/ranks.h"
#include "engine/runtime.h"
#include "service/cascade_rule.h"
#include "settings/engine_flags.h"
#include "tools/cascade/sweep.h"

namespace tokenmill {
namespace {

class CascadeCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("large", large_, "The model behind MODEL, with the same engine flags")
        .value("MODEL")
        .required();
    flags.add("prompts", prompts_, "Lines of text or JSON, as for bench").value("FILE").required();
    flags.add("num-prompts", num_prompts_, "Use only this many, spread evenly (default: all)")
        .range(1);
    flags.add_token_count("max-tokens", max_tokens_, "Most tokens in an answer").range(1);
    flags.add("opening-tokens", opening_tokens_, "Tokens by which the small model is judged")
        .range(1, kMaxOpeningTokens);
    flags.add("json", json_, "Print the figures as JSON");
    add_engine_flags(flags, small_).required();
  }

  void run() override {
    join_ranks(small_);
    const std::vector<LoadPrompt> prompts = sampled_prompts();
    small_.engine.memory_share /= 2;
    Runtime small(small_);
    Runtime large({.model = large_,
                   .threads = small_.threads,
                   .loading = small_.loading,
                   .engine = small_.engine});
    const std::vector<CascadeTrial> trials = run_cascade_trials(small, large, prompts, max_tokens_);
    fmt::print("{}", format_cascade_sweep(trials, opening_tokens_, json_));
  }

 private:
  /// Files tend to be sorted by kind, so their first prompts would be a poor sample.
  std::vector<LoadPrompt> sampled_prompts() const {
    std::vector<LoadPrompt> all = read_prompts(prompts_);
    std::vector<LoadPrompt> sample(std::min<size_t>(num_prompts_.value_or(all.size()), all.size()));
    for (size_t i = 0; i < sample.size(); ++i) {
      sample[i] = std::move(all[i * all.size() / sample.size()]);
    }
    return sample;
  }

  RuntimeOptions small_;
  std::string large_;
  std::filesystem::path prompts_;
  std::optional<int> num_prompts_;
  int max_tokens_ = 128;
  int opening_tokens_ = kDefaultOpeningTokens;
  bool json_ = false;
};

const Registration<CascadeCommand> kCascade(
    "cascade", "Sweep the threshold at which a small model hands over to a large one");

}  // namespace
}  // namespace tokenmill
