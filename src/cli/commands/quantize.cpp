#include <fmt/ranges.h>

#include "base/error.h"
#include "base/machine.h"
#include "cli/command.h"
#include "model/checkpoint/checkpoint.h"
#include "model/resolve.h"
#include "quantize/gguf/description.h"
#include "quantize/quantize_model.h"
#include "settings/engine_flags.h"

namespace tokenmill {
namespace {

class QuantizeCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    std::vector<std::pair<std::string, size_t>> types;
    for (const quantize::FileType& type : quantize::file_types()) {
      types.emplace_back(type.name, types.size());
    }
    flags.add("output,o", options_.output, "The GGUF file to write").value("FILE").required();
    flags.add_choice("type", type_, types, "How the weights are stored");
    flags
        .add("calibration", options_.calibration,
             "UTF-8 text like what the model will read; rounding then minds its activations")
        .value("FILE");
    flags
        .add("bits", options_.bits,
             "Mix types to this many bits a weight, in place of --type's size; needs --calibration")
        .range(2, 16);
    flags
        .add("drop-layers", options_.drop_layers,
             "Remove this many of the layers that matter least; needs --calibration")
        .range(0);
    flags.add("threads", threads_, "Compute threads (default: the physical cores)").range(1, 1024);
    add_model_flags(flags, model_, revision_).required();
  }

  void run() override {
    options_.type = quantize::file_types()[type_];
    check_combination();
    refuse_before_download();
    options_.model = resolve_generator(model_, revision_, ModelParts::everything);
    const std::filesystem::path named = std::filesystem::absolute(model_).lexically_normal();
    options_.name = (named.has_filename() ? named : named.parent_path()).filename();
    ThreadPool pool(threads_.value_or(default_thread_count()));
    print(quantize::quantize_model(options_, pool));
  }

 private:
  void check_combination() const {
    if (!options_.output.has_filename()) fail<UsageError>("--output must name a file");
    if (!options_.calibration && (options_.bits || options_.drop_layers > 0)) {
      fail<UsageError>("{} measures the model on a text: add --calibration FILE",
                       options_.bits ? "--bits" : "--drop-layers");
    }
    if (is_quantized(options_.type.type)) return;
    if (options_.bits || (options_.calibration && options_.drop_layers == 0)) {
      fail<UsageError>("--type {} is not quantized, so {} has no use", options_.type.name,
                       options_.bits ? "--bits" : "--calibration");
    }
  }

  void refuse_before_download() const {
    std::error_code error;
    if (std::filesystem::exists(model_, error)) return;
    const std::filesystem::path path = resolve_generator(model_, revision_, ModelParts::config);
    quantize::describe_model(path, read_model_config(path), model_);
  }

  void print(const quantize::QuantizeReport& report) const {
    if (const auto& pruning = report.pruning) {
      fmt::print(
          "Dropped layers {} (counted from 0)\n"
          "Cost on the calibration text, before rounding: perplexity {:.2f} to {:.2f}, "
          "KL divergence {:.4f}, top-1 agreement {:.3f}\n",
          fmt::join(pruning->dropped, ", "), pruning->perplexity_before, pruning->perplexity_after,
          pruning->kl_divergence, pruning->top1_agreement);
    }
    std::vector<std::string> counts;
    counts.reserve(report.matrices_by_type.size());
    for (const auto& [type, count] : report.matrices_by_type) {
      counts.push_back(fmt::format("{} {}", count, info(type).name));
    }
    fmt::print("Wrote {}: {:.1f} MB, {:.2f} bits a weight; matrices: {}\n",
               options_.output.string(), static_cast<double>(report.file_bytes) / 1e6, report.bits,
               fmt::join(counts, ", "));
  }

  std::string model_;
  std::string revision_ = "main";
  size_t type_ = 0;
  std::optional<int> threads_;
  quantize::QuantizeOptions options_{};
};

const Registration<QuantizeCommand> kQuantize("quantize", "Write a model as a smaller GGUF file");

}  // namespace
}  // namespace tokenmill
