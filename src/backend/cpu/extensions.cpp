#include "backend/cpu/extensions.h"

#include <bit>
#include <cmath>

#include "backend/cpu/linear.h"
#include "backend/cpu/pack.h"
#include "base/log.h"

namespace tokenmill::cpu {
namespace {

// A part of a tile, of a group and of a panel, after whole ones.
constexpr int kSampleRows = 21;
constexpr int kSampleInputs = 320;
constexpr int kSampleOutputs = 72;

std::vector<float> sample_product(const Kernels& kernels, DType type) {
  std::vector<float> values(size_t{kSampleOutputs} * kSampleInputs);
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(i * i % 9973));
  std::vector<uint16_t> halves;
  halves.reserve(values.size());
  for (const float value : values) halves.push_back(std::bit_cast<uint32_t>(value) >> 16);
  const MatrixSource source{
      {"", DType::bf16, kSampleOutputs, kSampleInputs, std::as_bytes(std::span(halves))}, type};

  Arena arena;
  ThreadPool pool(1);
  const std::vector<PackedMatrix> matrices = pack_matrices({&source, 1}, kernels, arena, pool);
  RowPreparer preparer(kernels);
  preparer.reserve(matrices, pool.size(), arena);
  AdapterTerms no_adapters(kernels, pool.size());
  LinearRunner runner(kernels, preparer, no_adapters, pool);
  runner.reserve(matrices, kSampleRows, arena);
  std::vector<float> output(size_t{kSampleRows} * kSampleOutputs);
  const Product product = {matrices.data(), nullptr, output.data()};
  runner.run({&values[1], kSampleRows}, {&product, 1});
  return output;
}

}  // namespace

std::optional<Kernels> checked_extension(const Kernels& base, const Extension& extension) {
  constexpr double kSummationError = 1e-5;
  Kernels kernels = base;
  kernels.name = extension.name;
  kernels.product = extension.product;
  for (const DType type : {DType::bf16, DType::rotated_int8, DType::rotated_int4}) {
    const std::vector<float> actual = sample_product(kernels, type);
    const std::vector<float> expected = sample_product(kPortableKernels, type);
    double error = 0;
    double size = 0;
    for (size_t i = 0; i < actual.size(); ++i) {
      error += std::pow(actual[i] - expected[i], 2);
      size += std::pow(expected[i], 2);
    }
    if (std::sqrt(error / size) <
        kSummationError + (type == DType::bf16 ? extension.bf16_error : 0))
      continue;
    log_warning("not using the {} kernels: their {} product failed its check", extension.name,
                info(type).name);
    return std::nullopt;
  }
  return kernels;
}

}  // namespace tokenmill::cpu
