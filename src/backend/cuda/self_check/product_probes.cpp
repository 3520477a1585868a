#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "backend/cuda/self_check/probe.h"
#include "base/arithmetic.h"
#include "base/error.h"
#include "formats/scaled_matrix.h"
#include "formats/tensor_views.h"

namespace tokenmill::cuda {
namespace {

/// A prime, so that a row meets every place in a tile.
constexpr int kProductPeriod = 13;
/// More than a small tile has.
constexpr int kManyRows = 70;
/// Only with so many outputs and rows is every large tile chosen. The last is not full.
constexpr int kTallOutputs = 2048;
constexpr int kTallRows = 260;

/// What chooses a matrix's kernels, besides its shape.
std::string storage_of(const MatrixSource& source) {
  std::string name(info(source.type).name);
  const ScaledMatrix* scaled = source.tensor.scaled.get();
  if (scaled == nullptr) return name + " weights";
  name += scaled->groups() == 1 ? " weights with one scale a row"
                                : fmt::format(" weights in groups of {}", scaled->group_inputs);
  return name + (scaled->input_order.empty() ? "" : " with act-order");
}

/// FP8 has three bits, and both weights and inputs may be rounded to them.
double product_tolerance(const MatrixSource& source) {
  return source.type == DType::fp8 ? 0.25 : 0.02;
}

/// The first outputs and about so many inputs.
MatrixSource corner_of(const MatrixSource& source, int64_t rows, int64_t columns) {
  Tensor tensor = slice_rows(source.tensor, 0, std::min(rows, source.tensor.rows));
  columns = round_up(columns, column_granule(tensor));
  return {columns < tensor.columns ? slice_columns(tensor, 0, columns) : tensor, source.type};
}

/// The reference does not round to FP8.
void load_parts(Backend& ops, std::vector<MatrixSource> parts) {
  for (MatrixSource& part : parts) {
    if (ops.accelerator() == nullptr && part.type == DType::fp8) part.type = part.tensor.type;
  }
  ops.load_matrices(parts, std::nullopt);
}

Probe product_probe(const MatrixSource& part) {
  const auto outputs = static_cast<int>(part.tensor.rows);
  const auto inputs = static_cast<int>(part.tensor.columns);
  const int most_rows = outputs == kTallOutputs ? kTallRows : kManyRows;
  const auto prepare = [=](Backend& ops) -> Probe::Run {
    load_parts(ops, {part, part});
    ops.reserve_scratch(most_rows);
    const Norm norm{ops.load_vector(probe_noise(inputs, 1)), 1e-5F};
    const BufferId input = ops.allocate_buffer(most_rows, inputs);
    std::vector<BufferId> results(3);
    for (BufferId& id : results) id = ops.allocate_buffer(most_rows, outputs);
    return [=, &ops, values = probe_noise(kProductPeriod * inputs, 2),
            batch = Batch()](const Probe::Step& step) mutable {
      write_rows(ops, input, values, inputs, step);
      ops.begin_step(batch = batch_of_rows(step.rows));
      const LinearInput rows{"self-check", input, 0, step.rows, norm};
      const Linear first{MatrixId{0}};
      const Linear second{MatrixId{1}};
      // A lone row is cheap, and repeating its ops makes enough of them for a graph.
      for (int pass = 0; pass < (step.rows == 1 ? 2 : 1); ++pass) {
        ops.linear(rows,
                   std::array{LinearOutput{first, results[0]}, LinearOutput{second, results[1]}});
        ops.gated_linear(rows, {first, second}, results[2]);
      }
      return results;
    };
  };
  return {fmt::format("products of {}, {} by {}", storage_of(part), outputs, inputs),
          product_tolerance(part),
          kProductPeriod,
          {{1, 1}, {2, 1}, {3, 1}, {4, most_rows}},
          prepare};
}

/// Each expert has the same square matrix three times, with its rows turned by its number.
std::vector<MatrixSource> expert_matrices(const MatrixSource& square, int held) {
  std::vector<MatrixSource> parts;
  std::vector<int64_t> order(square.tensor.rows);
  std::iota(order.begin(), order.end(), 0);
  for (int expert = 0; expert < held; ++expert) {
    parts.insert(parts.end(), 3, {select_rows(square.tensor, order), square.type});
    std::ranges::rotate(order, order.begin() + 1);
  }
  return parts;
}

Probe expert_probe(const ExpertShape& model, const MatrixSource& square) {
  const auto width = static_cast<int>(square.tensor.rows);
  const int held = std::min({model.count, model.chosen + 2, width});
  const auto prepare = [=](Backend& ops) -> Probe::Run {
    // An expert's score is one input. Those lie far apart, so rounding changes no choice.
    std::vector<float> router(static_cast<size_t>(model.count) * width);
    std::vector<float> values = probe_noise(kProductPeriod * width, 3);
    std::vector<Expert> experts;
    for (int i = 0; i < held; ++i) {
      router[i * width + i] = 1;
      for (int row = 0; row < kProductPeriod; ++row) {
        values[row * width + i] = 0.5F + static_cast<float>((i + row) % held) / 16;
      }
      experts.push_back({MatrixId{3 * i}, MatrixId{3 * i + 1}, MatrixId{3 * i + 2}});
    }
    std::vector<MatrixSource> parts = expert_matrices(square, held);
    parts.push_back(probe_matrix(router, width));
    load_parts(ops, parts);
    ExpertShape shape = model;
    shape.intermediate_size = width;
    const ExpertsId id = ops.group_experts({shape, 0, experts});
    ops.reserve_scratch(kManyRows);
    const BufferId input = ops.allocate_buffer(kManyRows, width);
    const BufferId output = ops.allocate_buffer(kManyRows, width);
    return [=, &ops, batch = Batch()](const Probe::Step& step) mutable {
      write_rows(ops, input, values, width, step);
      ops.begin_step(batch = batch_of_rows(step.rows));
      ops.mix_experts({"self-check", input, 0, step.rows}, {{MatrixId{3 * held}}}, id, output);
      return std::vector{output};
    };
  };
  return {fmt::format("routing to {} of {} experts of {}", model.chosen, model.count,
                      storage_of(square)),
          product_tolerance(square),
          kProductPeriod,
          {{1, 1}, {2, kManyRows}},
          prepare};
}

}  // namespace

std::vector<Probe> product_probes(std::span<const MatrixSource> sources) {
  struct Extremes {
    const MatrixSource* tallest;
    const MatrixSource* widest;
  };
  std::map<std::string, Extremes> kinds;
  for (const MatrixSource& source : sources) {
    Extremes& kind = kinds.try_emplace(storage_of(source), &source, &source).first->second;
    if (source.tensor.rows > kind.tallest->tensor.rows) kind.tallest = &source;
    if (source.tensor.columns > kind.widest->tensor.columns) kind.widest = &source;
  }
  // Many outputs choose the large tiles, and many inputs go round the pipelines and the splits.
  constexpr int kFewInputs = 512;
  std::vector<Probe> probes;
  for (const auto& [name, kind] : kinds) {
    const Tensor& tallest = kind.tallest->tensor;
    if (column_granule(tallest) <= kFewInputs) {
      probes.push_back(product_probe(corner_of(*kind.tallest, kTallOutputs, kFewInputs)));
    }
    probes.push_back(product_probe(corner_of(*kind.widest, 128, 4096)));
  }
  return probes;
}

std::vector<Probe> expert_probes(const ExpertShape& shape, std::span<const MatrixSource> sources) {
  std::map<std::string, Probe> kinds;
  for (const MatrixSource& source : sources) {
    const Tensor& tensor = source.tensor;
    const bool may_be_an_experts =
        tensor.rows == shape.intermediate_size || tensor.columns == shape.intermediate_size;
    if (shape.count == 0 || !may_be_an_experts || kinds.contains(storage_of(source))) continue;
    const int64_t side =
        round_up(std::min({tensor.rows, tensor.columns, int64_t{128}}), column_granule(tensor));
    if (side > std::min({tensor.rows, tensor.columns, int64_t{256}})) continue;
    kinds.emplace(storage_of(source), expert_probe(shape, corner_of(source, side, side)));
  }
  std::vector<Probe> probes;
  probes.reserve(kinds.size());
  for (const auto& [name, probe] : kinds) probes.push_back(probe);
  return probes;
}

}  // namespace tokenmill::cuda
