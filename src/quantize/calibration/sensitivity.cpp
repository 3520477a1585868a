#include "quantize/calibration/sensitivity.h"

#include <numeric>
#include <random>

#include "quantize/calibration/input_statistics.h"
#include "quantize/progress.h"
#include "quantize/rounding/column_scales.h"

namespace tokenmill::quantize {
namespace {

constexpr int kPricedRows = 32;
constexpr int kStepsBack = 4;  ///< Times a layer's forward pass, for the progress shown.

/// The squares of the gradients at a matrix's output, summed both ways.
struct GradientEnergy {
  std::vector<double> of_token;
  std::vector<double> of_output;
  /// What each window's gradients have in common: the square of their sum less their squares.
  std::vector<double> shared;

  void add(const Matrix& gradient) {
    of_output.resize(gradient.columns());
    std::vector<float> sum(gradient.columns());
    double squares = 0;
    for (int row = 0; row < gradient.rows(); ++row) {
      const std::span<const float> values = gradient.view().row(row);
      of_token.push_back(squared_norm(values));
      squares += of_token.back();
      for (size_t i = 0; i < values.size(); ++i) {
        of_output[i] += double{values[i]} * values[i];
        sum[i] += values[i];
      }
    }
    shared.push_back(std::max(squared_norm(sum) - squares, 0.0));
  }

  double mean() const {
    return std::reduce(of_token.begin(), of_token.end()) / static_cast<double>(of_token.size());
  }

  /// Rows in proportion to their energy, so that their plain mean stands for the matrix.
  std::vector<int> sample_rows() const {
    std::vector<double> ends(of_output.size());
    std::partial_sum(of_output.begin(), of_output.end(), ends.begin());
    std::vector<int> rows(kPricedRows);
    for (int i = 0; i < kPricedRows; ++i) {
      const double point = ends.back() * (i + 0.5) / kPricedRows;
      rows[i] =
          static_cast<int>(std::lower_bound(ends.begin(), ends.end() - 1, point) - ends.begin());
    }
    return rows;
  }
};

/// A sample of a matrix's rows, and the ways that their errors reach the model's output.
struct PricedSample {
  Matrix rows;
  Rounding rounding;
  std::span<const Panels> inputs;  ///< A window each.
  const GradientEnergy* energy;
  std::span<const float> column_weights;  ///< Per token.

  /// For each of the text's `tokens`, of which an expert has read only some.
  double divergence(DType type, int tokens) const {
    const Matrix errors = rounding_errors(rows, {type, rounding.metric, rounding.scales});
    double sum = 0;
    for (size_t window = 0, first = 0; window < inputs.size(); ++window) {
      Matrix shifts(errors.rows(), inputs[window].outputs());
      inputs[window].add_product(errors, 0, shifts);
      double cost = weighted_squares(shifts, &energy->of_token[first]);
      // A shift that all tokens share adds up where attention averages them.
      for (int row = 0; row < shifts.rows(); ++row) {
        const double total = std::reduce(shifts[row], shifts[row] + shifts.columns(), 0.0);
        cost += energy->shared[window] * std::pow(total / shifts.columns(), 2);
      }
      sum += cost / tokens;
      first += shifts.columns();
    }
    if (!column_weights.empty()) sum += weighted_squares(errors, column_weights.data());
    return sum / errors.rows() / 2;
  }

  template <typename Weight>
  static double weighted_squares(const Matrix& matrix, const Weight* weights) {
    double sum = 0;
    for (int row = 0; row < matrix.rows(); ++row) {
      const float* values = matrix[row];
      for (int i = 0; i < matrix.columns(); ++i) sum += double{weights[i]} * values[i] * values[i];
    }
    return sum;
  }
};

class SensitivityPass {
 public:
  SensitivityPass(const Checkpoint& checkpoint, const Windows& windows, ThreadPool& pool)
      : checkpoint_(checkpoint),
        config_(checkpoint.config()),
        windows_(windows),
        pool_(pool),
        tables_(checkpoint, Stage::kTables, pool) {}

  Sensitivity run() {
    StageProgress progress("measuring each matrix's sensitivity",
                           (1 + kStepsBack) * config_.layers);
    std::vector<std::vector<Matrix>> states = {tables_.embed(windows_)};
    for (int layer = 0; layer < config_.layers; ++layer) {
      states.push_back(states.back());
      Stage(checkpoint_, layer, pool_).advance(states.back());
      progress.advance();
    }
    const GradientEnergy logit_energy = start_gradients(states.back());
    for (int layer = config_.layers - 1; layer >= 0; --layer) {
      price_layer(layer, states[layer]);
      progress.advance(kStepsBack);
    }
    price_tables(states.back(), logit_energy);
    return std::move(result_);
  }

 private:
  GradientEnergy start_gradients(const std::vector<Matrix>& states) {
    std::mt19937 random;
    GradientEnergy energy;
    for (const Matrix& state : states) {
      Matrix gradient = tables_.predict(state);
      for (int row = 0; row < gradient.rows(); ++row) {
        float* chances = gradient[row];
        double left = static_cast<double>(random()) * 0x1p-32 - chances[0];
        int drawn = 0;
        while (left > 0 && drawn + 1 < gradient.columns()) left -= chances[++drawn];
        chances[drawn] -= 1;
      }
      gradients_.push_back(tables_.backward(std::move(gradient)));
      energy.add(tables_.products()[0].outputs[0]->gradient);
    }
    tables_.embed(windows_[0]);  // Frees the logits.
    return energy;
  }

  void price(const TensorSpec& matrix, const PricedSample& sample) {
    const std::vector<DType> types = candidate_types(matrix.columns.size);
    std::vector<TypeCost>& costs = result_.costs[matrix.name];
    costs.resize(types.size());
    pool_.run(static_cast<int>(types.size()), [&](int i, int /*worker*/) {
      costs[i] = {types[i], sample.divergence(types[i], count_tokens(windows_))};
    });
  }

  void price_layer(int layer, const std::vector<Matrix>& states) {
    LayerStatistics statistics;
    std::map<MatrixId, std::vector<Panels>> inputs;
    std::map<std::string, GradientEnergy> energies;
    {
      Stage stage(checkpoint_, layer, pool_);
      for (size_t window = 0; window < states.size(); ++window) {
        stage.forward(states[window]);
        gradients_[window] = stage.backward(std::move(gradients_[window]));
        add_statistics(stage, statistics, pool_);
        for (const Product& product : stage.products()) {
          inputs[product.matrices[0]].push_back(Panels::of_rows(product.input->value));
          for (size_t i = 0; i < product.matrices.size(); ++i) {
            energies[stage.inventory()[product.matrices[i]].name].add(product.outputs[i]->slope());
          }
        }
      }
    }
    for (auto& [id, input] : statistics) {
      std::erase_if(input.readers, [](const TensorSpec& spec) { return !spec.is_quantizable(); });
      const auto metric = take_metric(std::move(input.hessian),
                                      candidate_types(input.readers[0].columns.size), pool_);
      std::vector<Matrix> weights(input.readers.size());
      std::vector<InputReader> readers(weights.size());
      for (size_t i = 0; i < weights.size(); ++i) {
        readers[i].weights = weights[i] = read_rows(checkpoint_, input.readers[i]);
      }
      std::vector<float> scales;
      if (metric && !input.producer.tensors.empty()) {
        scales = balance_columns(readers, *metric, input.producer.channels);
      }
      for (size_t i = 0; i < weights.size(); ++i) {
        const GradientEnergy& energy = energies[input.readers[i].name];
        price(input.readers[i], {select_rows(weights[i], energy.sample_rows()),
                                 {.metric = metric.get(), .scales = scales},
                                 inputs[id],
                                 &energy});
      }
    }
  }

  void price_tables(const std::vector<Matrix>& last_states, const GradientEnergy& logit_energy) {
    const int tokens = count_tokens(windows_);
    GradientEnergy arriving;
    for (size_t window = 0; window < windows_.size(); ++window) {
      tables_.embed(windows_[window]);
      arriving.add(tables_.backward(std::move(gradients_[window])));
    }
    std::vector<float> column_weights;
    for (const double energy : arriving.of_output) {
      column_weights.push_back(static_cast<float>(energy / tokens));
      result_.embedding_weights.push_back(
          static_cast<float>(energy / tokens / (logit_energy.mean() + 1e-3)));
    }
    if (!config_.tied_embeddings) {
      GradientEnergy uses = {.of_output = std::vector<double>(config_.vocab_size)};
      for (const std::vector<TokenId>& window : windows_) {
        for (const TokenId token : window) ++uses.of_output[token];
      }
      const TensorSpec& table = tables_.inventory().matrices.front();
      price(table, {.rows = read_rows(checkpoint_, table, uses.sample_rows()),
                    .column_weights = column_weights});
      column_weights.clear();
      result_.embedding_weights.clear();
    }

    Hessian hessian(config_.hidden_size);
    std::vector<Panels> inputs;
    for (const Matrix& state : last_states) {
      const Matrix input = tables_.head_input(state);
      hessian.add(input, pool_);
      inputs.push_back(Panels::of_rows(input));
    }
    hessian.add_diagonal(result_.embedding_weights);
    const auto metric =
        take_metric(std::move(hessian), candidate_types(config_.hidden_size), pool_);
    const TensorSpec& head = tables_.head();
    price(head, {read_rows(checkpoint_, head, logit_energy.sample_rows()),
                 {.metric = metric.get()},
                 inputs,
                 &logit_energy,
                 column_weights});
  }

  const Checkpoint& checkpoint_;
  const ModelConfig& config_;
  const Windows& windows_;
  ThreadPool& pool_;
  Stage tables_;
  std::vector<Matrix> gradients_;  ///< At the residual stream, a window each.
  Sensitivity result_;
};

}  // namespace

Sensitivity measure_sensitivity(const Checkpoint& checkpoint, const Windows& windows,
                                ThreadPool& pool) {
  return SensitivityPass(checkpoint, windows, pool).run();
}

}  // namespace tokenmill::quantize
