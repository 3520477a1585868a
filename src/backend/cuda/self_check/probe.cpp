#include "backend/cuda/self_check/probe.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>

#include "backend/cuda/cuda_backend.h"
#include "backend/reference/reference_backend.h"
#include "base/error.h"

namespace tokenmill::cuda {
namespace {

using ProbeResults = std::vector<std::vector<float>>;

ProbeResults results_of(Backend& ops, const Probe::Run& run, const Probe::Step& step) {
  ProbeResults results;
  for (const BufferId id : run(step)) {
    const std::span<const float> values = ops.read(id, step.rows);
    results.emplace_back(values.begin(), values.end());
  }
  return results;
}

void require_close(std::span<const float> actual, std::span<const float> expected,
                   double tolerance) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(static_cast<double>(actual[i]) - expected[i], 2);
    size += std::pow(static_cast<double>(expected[i]), 2);
  }
  // Weights that are not numbers are no fault of the GPU's.
  if (!std::isfinite(size) || error <= tolerance * tolerance * size) return;
  fail("its results differ from plain code's by {:.3g} of their size, and may by {}",
       std::sqrt(error / size), tolerance);
}

void require_same_bits(std::span<const float> actual, const Probe::Step& step,
                       std::span<const float> first, int period) {
  const size_t width = first.size() / period;
  for (int row = 0; row < step.rows; ++row) {
    const float* expected = &first[(step.first + row) % period * width];
    if (std::memcmp(&actual[row * width], expected, width * sizeof(float)) == 0) continue;
    fail("a row has other bits in a step of {} than in one of {}", step.rows, period);
  }
}

}  // namespace

void check_probe(const Probe& probe, const BackendOptions& options, ThreadPool& pool) {
  const Probe::Step whole{0, probe.period};
  const std::unique_ptr<Backend> reference = make_reference_backend();
  const ProbeResults expected = results_of(*reference, probe.prepare(*reference), whole);
  const std::unique_ptr<Backend> gpu = make_cuda_backend(options, pool);
  const Probe::Run run = probe.prepare(*gpu);
  const ProbeResults first = results_of(*gpu, run, whole);
  for (size_t i = 0; i < first.size(); ++i) require_close(first[i], expected[i], probe.tolerance);
  for (const Probe::Step& step : probe.steps) {
    const ProbeResults later = results_of(*gpu, run, step);
    for (size_t i = 0; i < first.size(); ++i) {
      require_same_bits(later[i], step, first[i], probe.period);
    }
  }
}

std::vector<float> probe_noise(size_t count, unsigned seed, float size) {
  std::mt19937 random(seed);
  const float bound = std::sqrt(3.0F) * size;
  std::vector<float> values(count);
  for (float& value : values) value = bound * (static_cast<float>(random()) * 0x1p-31F - 1);
  return values;
}

void write_rows(Backend& ops, BufferId id, std::span<const float> period, int width,
                const Probe::Step& step) {
  std::vector<float> values;
  values.reserve(static_cast<size_t>(step.rows) * width);
  for (size_t row = 0; std::cmp_less(row, step.rows); ++row) {
    const auto source = period.subspan((step.first + row) * width % period.size(), width);
    values.insert(values.end(), source.begin(), source.end());
  }
  ops.write(id, values);
}

MatrixSource probe_matrix(std::vector<float> values, int columns) {
  const auto owner = std::make_shared<const std::vector<float>>(std::move(values));
  Tensor tensor{"self-check", DType::f32, std::ssize(*owner) / columns, columns,
                std::as_bytes(std::span(*owner))};
  tensor.owner = owner;
  return {tensor, DType::f32};
}

Batch batch_of_rows(int rows) {
  Batch batch;
  batch.tokens.resize(rows);
  batch.logit_rows.resize(rows);
  std::iota(batch.logit_rows.begin(), batch.logit_rows.end(), 0);
  return batch;
}

}  // namespace tokenmill::cuda
