#include <cmath>

#include "base/error.h"
#include "cli/command.h"
#include "cli/ranks.h"
#include "settings/engine_flags.h"
#include "tools/eval/evaluation.h"

namespace tokenmill {
namespace {

class EvalCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("text", options_.text, "UTF-8 text to score").value("FILE").required();
    flags.add("reference", options_.reference, "A model to compare with, which runs as stored")
        .value("MODEL");
    flags
        .add_token_count("max-tokens", options_.max_tokens,
                         "Use only this many of the text's tokens (default: all)")
        .range(2);
    flags.add("json", json_, "Print the figures as JSON");
    add_engine_flags(flags, runtime_).required();
    flags.find("max-model-len")->help =
        "Tokens in a window (default: 2048, or the model's if less)";
  }

  void run() override {
    join_ranks(runtime_);
    const Evaluation evaluation = evaluate_model(runtime_, options_);
    if (json_) {
      print_json(evaluation);
    } else {
      print_table(evaluation);
    }
  }

 private:
  static void print_json(const Evaluation& evaluation) {
    const auto number = [](double value) {
      return std::isfinite(value) ? fmt::format("{}", value) : "null";
    };
    const auto print = [&](std::string_view name, const Measurement& figure) {
      fmt::print(R"("{0}":{1},"{0}_stderr":{2},)", name, number(figure.value),
                 number(figure.standard_error));
    };
    const Measurement none{NAN, NAN};
    const auto comparison =
        evaluation.comparison.value_or(Evaluation::Comparison{none, none, none, none});
    fmt::print("{{");
    print("perplexity", evaluation.perplexity);
    print("reference_perplexity", comparison.reference_perplexity);
    print("kl_divergence", comparison.kl_divergence);
    print("kl_divergence_p99", comparison.kl_divergence_p99);
    print("top1_agreement", comparison.top1_agreement);
    fmt::print("\"scored_tokens\":{},\"window\":{}}}\n", evaluation.scored_tokens,
               evaluation.window);
  }

  static void print_table(const Evaluation& evaluation) {
    const auto print = [](std::string_view name, const Measurement& figure, int digits) {
      fmt::print("{:<22}{:>12.{}f}", name, figure.value, digits);
      if (std::isfinite(figure.standard_error)) {
        fmt::print(" ± {:.{}f}", figure.standard_error, digits);
      }
      fmt::print("\n");
    };
    fmt::print("{} tokens scored, in windows of {}\n", evaluation.scored_tokens, evaluation.window);
    print("Perplexity", evaluation.perplexity, 4);
    if (!evaluation.comparison) return;
    print("Reference perplexity", evaluation.comparison->reference_perplexity, 4);
    print("KL divergence, mean", evaluation.comparison->kl_divergence, 6);
    print("KL divergence, p99", evaluation.comparison->kl_divergence_p99, 6);
    print("Top-1 agreement", evaluation.comparison->top1_agreement, 4);
  }

  RuntimeOptions runtime_;
  EvaluationOptions options_;
  bool json_ = false;
};

const Registration<EvalCommand> kEval("eval",
                                      "Measure perplexity, and divergence from a reference model");

}  // namespace
}  // namespace tokenmill
