#include "quantize/pruning.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "quantize/calibration/stage.h"
#include "quantize/progress.h"

namespace tokenmill::quantize {
namespace {

class PrunedCheckpoint final : public Checkpoint {
 public:
  PrunedCheckpoint(std::unique_ptr<Checkpoint> whole, std::vector<int> kept)
      : whole_(std::move(whole)), kept_(std::move(kept)), config_(whole_->config()) {
    config_.layers = static_cast<int>(kept_.size());
    config_.layer_specs.clear();
    for (const int layer : kept_) config_.layer_specs.push_back(whole_->config().layer(layer));
  }

  const ModelConfig& config() const override { return config_; }
  std::vector<std::filesystem::path> files() const override { return whole_->files(); }

  Tensor tensor(const std::string& name, int64_t rows, int64_t columns) const override {
    constexpr std::string_view kPrefix = "model.layers.";
    if (!name.starts_with(kPrefix)) return whole_->tensor(name, rows, columns);
    size_t digits = 0;
    const int layer = kept_.at(std::stoi(name.substr(kPrefix.size()), &digits));
    return whole_->tensor(
        fmt::format("{}{}{}", kPrefix, layer, name.substr(kPrefix.size() + digits)), rows, columns);
  }

 private:
  std::unique_ptr<Checkpoint> whole_;
  std::vector<int> kept_;
  ModelConfig config_;
};

/// One less the cosine, summed over the tokens.
double turn_between(const std::vector<Matrix>& before, const std::vector<Matrix>& after) {
  double sum = 0;
  for (size_t window = 0; window < before.size(); ++window) {
    for (int row = 0; row < before[window].rows(); ++row) {
      const auto from = before[window].view().row(row);
      const auto to = after[window].view().row(row);
      sum += 1 - dot(from, to) / std::sqrt(squared_norm(from) * squared_norm(to) + 1e-60);
    }
  }
  return sum;
}

/// Adds one window to the report's sums; the perplexities' are of log-losses.
void add_window_cost(const Matrix& before, const Matrix& after, std::span<const TokenId> tokens,
                     PruningReport& sums) {
  for (int row = 0; row + 1 < before.rows(); ++row) {
    const auto p = before.view().row(row);
    const auto q = after.view().row(row);
    sums.perplexity_before -= std::log(p[tokens[row + 1]]);
    sums.perplexity_after -= std::log(q[tokens[row + 1]]);
    for (size_t i = 0; i < p.size(); ++i) sums.kl_divergence += p[i] * std::log(p[i] / q[i]);
    if (std::ranges::max_element(p) - p.begin() == std::ranges::max_element(q) - q.begin()) {
      ++sums.top1_agreement;
    }
  }
}

}  // namespace

PruningReport drop_layers(std::unique_ptr<Checkpoint>& checkpoint, int count,
                          const Windows& windows, ThreadPool& pool) {
  const int layers = checkpoint->config().layers;
  StageProgress progress("choosing the layers to drop", 2 * layers - count);
  std::vector<Matrix> whole = Stage(*checkpoint, Stage::kTables, pool).embed(windows);
  std::vector<Matrix> pruned = whole;
  std::vector<double> turns;
  for (int layer = 0; layer < layers; ++layer) {
    const std::vector<Matrix> before = whole;
    Stage(*checkpoint, layer, pool).advance(whole);
    turns.push_back(turn_between(before, whole));
    progress.advance();
  }
  std::vector<int> kept(layers);
  std::iota(kept.begin(), kept.end(), 0);
  std::ranges::stable_sort(kept, {}, [&](int layer) { return turns[layer]; });
  PruningReport report{.dropped = {kept.begin(), kept.begin() + count}};
  kept.erase(kept.begin(), kept.begin() + count);
  std::ranges::sort(kept);
  std::ranges::sort(report.dropped);

  for (const int layer : kept) {
    Stage(*checkpoint, layer, pool).advance(pruned);
    progress.advance();
  }
  Stage tables(*checkpoint, Stage::kTables, pool);
  for (size_t i = 0; i < windows.size(); ++i) {
    add_window_cost(tables.predict(whole[i]), tables.predict(pruned[i]), windows[i], report);
  }
  const double scored = count_tokens(windows) - static_cast<double>(windows.size());
  report.perplexity_before = std::exp(report.perplexity_before / scored);
  report.perplexity_after = std::exp(report.perplexity_after / scored);
  report.kl_divergence /= scored;
  report.top1_agreement /= scored;
  checkpoint = std::make_unique<PrunedCheckpoint>(std::move(checkpoint), std::move(kept));
  return report;
}

}  // namespace tokenmill::quantize
