#include <array>

#include "backend/cuda/kernels/fp8.h"
#include "backend/op_suite.h"
#include "support/expect_error.h"

namespace tokenmill {
namespace {

constexpr double kHalfError = 1e-3;
/// Three bits of mantissa are wrong by about 0.026 of a value.
constexpr double kFp8Error = 0.035;

const Subject& gpu_subject() {
  return subjects().front();
}

/// The matrix with one scale for each square of 128.
MatrixSource in_blocks(TestMatrix& matrix) {
  matrix.set_group_inputs(128);
  ScaledMatrix scaled = *matrix.source().tensor.scaled;
  scaled.group_outputs = 128;
  return {scaled_tensor("blocks", scaled, nullptr), DType::fp8};
}

/// One matrix for each of the types that sm_90 multiplies through CUTLASS.
struct GemmMatrices {
  GemmMatrices(int outputs, int inputs)
      : halves(DType::f16, outputs, inputs, 1), fp8(DType::fp8, outputs, inputs, 2), blocks(fp8) {
    fp8.set_group_inputs(inputs);
  }

  std::array<MatrixSource, 3> sources() {
    return {halves.source(), fp8.source(), in_blocks(blocks)};
  }

  TestMatrix halves;
  TestMatrix fp8;
  TestMatrix blocks;
};

/// Three products of one normalised input, one of which accumulates; then a gated product of that
/// one's result; then the product of that. So every fusion is met.
std::vector<std::vector<float>> run_chain(const Subject* subject,
                                          std::span<const MatrixSource> sources, int rows,
                                          bool is_read_once = false) {
  const TestBackend backend(subject, 1);
  Backend& ops = *backend.ops;
  ops.load_matrices(sources, {});
  ops.reserve_scratch(rows);
  const auto width = static_cast<int>(sources[0].tensor.columns);
  std::vector<BufferId> outputs;
  std::vector<Linear> linears;
  for (const MatrixSource& source : sources) {
    const auto height = static_cast<int>(source.tensor.rows);
    linears.push_back(
        {static_cast<MatrixId>(linears.size()), ops.load_vector(normal_values(height, 1))});
    outputs.push_back(backend.buffer_of(normal_values(size_t{1} * rows * height, 2), height));
  }
  const Norm norm{ops.load_vector(normal_values(width, 3)), 1e-5F};
  const BufferId input = backend.buffer_of(normal_values(size_t{1} * rows * width, 4), width);
  ops.linear({"", input, 0, rows, norm},
             std::array{LinearOutput{linears[0], outputs[0]}, LinearOutput{linears[1], outputs[1]},
                        LinearOutput{linears[2], outputs[2], true}});
  ops.gated_linear({"", outputs[2], 0, rows},
                   {linears[3], linears[4], Activation::silu, is_read_once}, outputs[3]);
  ops.linear({"", outputs[3], 0, rows}, std::array{LinearOutput{linears[5], outputs[5], true}});
  std::vector<std::vector<float>> results;
  for (const int index : {0, 1, 2, 3, 5}) results.push_back(backend.read(outputs[index], rows));
  return results;
}

class Chain {
 public:
  /// The types repeat.
  Chain(const std::vector<DType>& types, int width, int group_inputs = 0) {
    const std::array<std::pair<int, int>, 6> shapes = {
        {{70, width}, {21, width}, {96, width}, {160, 96}, {160, 96}, {37, 160}}};
    matrices_.reserve(shapes.size());
    for (const auto& [outputs, inputs] : shapes) {
      const size_t index = matrices_.size();
      TestMatrix& matrix =
          matrices_.emplace_back(types[index % types.size()], outputs, inputs, index);
      matrix.set_group_inputs(group_inputs != 0 ? group_inputs : inputs);
      sources_.push_back(matrix.source());
    }
  }

  /// FP8 in blocks. The first two can be multiplied as one, and the third cannot join them.
  explicit Chain(int width) {
    const std::array<std::pair<int, int>, 6> shapes = {
        {{128, width}, {150, width}, {160, width}, {256, 160}, {256, 160}, {37, 256}}};
    matrices_.reserve(shapes.size());
    for (const auto& [outputs, inputs] : shapes) {
      sources_.push_back(
          in_blocks(matrices_.emplace_back(DType::fp8, outputs, inputs, sources_.size())));
    }
  }

  std::vector<std::vector<float>> run(const Subject* subject, int rows,
                                      bool is_read_once = false) const {
    return run_chain(subject, sources_, rows, is_read_once);
  }

  void expect_close(int rows, double error) const {
    const auto expected = run(nullptr, rows);
    const auto actual = run(&gpu_subject(), rows);
    // The later results carry the errors of the earlier, and a gate doubles them.
    constexpr std::array kGrowth = {1, 1, 1, 3, 4};
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_LT(relative_error(actual[i], expected[i]), kGrowth[i] * error) << rows << " " << i;
    }
  }

 private:
  std::vector<TestMatrix> matrices_;
  std::vector<MatrixSource> sources_;
};

TEST(CudaProducts, FloatsMatchTheReference) {
  for (const DType type : {DType::bf16, DType::f16, DType::f32}) {
    for (const int rows : {1, 9, 70}) Chain({type}, 300).expect_close(rows, kHalfError);
  }
}

TEST(CudaProducts, Fp8MatchesTheReference) {
  // The bound is on a mean, and so needs many results.
  for (const int rows : {9, 70}) Chain({DType::fp8}, 320).expect_close(rows, kFp8Error);
}

TEST(CudaProducts, Fp8InBlocksMatchesTheReference) {
  for (const int rows : {9, 70}) Chain(320).expect_close(rows, kFp8Error);
}

TEST(CudaProducts, Fp8InOtherGroupsLeavesTheInputsAt16Bits) {
  Chain({DType::fp8}, 320, 32).expect_close(40, kHalfError);
}

TEST(CudaProducts, RowsThatAreReadOnceAreNotStored) {
  const Chain chain({DType::bf16}, 64);
  const auto stored = chain.run(&gpu_subject(), 3);
  const auto passed = chain.run(&gpu_subject(), 3, true);
  EXPECT_TRUE(same_bits(passed[4], stored[4]));
  EXPECT_EQ(passed[3], normal_values(passed[3].size(), 2));
}

TEST(CudaProducts, OneInputMayMeetSeveralFormats) {
  Chain({DType::fp8, DType::bf16, DType::q4_0, DType::q8_0}, 320).expect_close(9, kFp8Error);
}

TEST(CudaProducts, SplittingLongRowsChangesNoBit) {
  const Chain chain({DType::q4_0}, 2080);
  chain.expect_close(3, kHalfError);
  // From few rows, each split in a block of its own, to so many that one block adds them all.
  const auto many = chain.run(&gpu_subject(), 130);
  for (const int rows : {1, 20, 40}) {
    const auto few = chain.run(&gpu_subject(), rows);
    for (size_t i = 0; i < few.size(); ++i) {
      EXPECT_TRUE(same_bits(few[i], std::span(many[i]).first(few[i].size()))) << rows << " " << i;
    }
  }
}

std::vector<float> multiply_once(const Subject* subject, const MatrixSource& source,
                                 std::span<const float> inputs) {
  const TestBackend backend(subject, 1);
  const auto width = static_cast<int>(source.tensor.columns);
  const int rows = static_cast<int>(inputs.size()) / width;
  backend.ops->load_matrices(std::array{source}, {});
  backend.ops->reserve_scratch(rows);
  const BufferId output = backend.ops->allocate_buffer(rows, static_cast<int>(source.tensor.rows));
  backend.ops->linear({"", backend.buffer_of(inputs, width), 0, rows},
                      std::array{LinearOutput{{MatrixId{0}}, output}});
  return backend.read(output, rows);
}

TEST(CudaProducts, ValuesFarOutsideTheRangeOfFp16KeepTheirPrecision) {
  for (const float size : {1e-12F, 1e12F}) {
    std::vector<float> weights = normal_values(20 * 64, 1);
    std::vector<float> inputs = normal_values(3 * 64, 2);
    for (float& value : weights) value *= size;
    for (float& value : inputs) value *= size;
    const MatrixSource source = float_matrix(weights, 64);
    EXPECT_LT(relative_error(multiply_once(&gpu_subject(), source, inputs),
                             multiply_once(nullptr, source, inputs)),
              kHalfError);
  }
}

TEST(CudaProducts, InputsThatFp8HoldsLoseOnlyTheRoundingOfSums) {
  GemmMatrices matrices(150, 384);
  std::vector<float> inputs = normal_values(9 * 384, 2);
  for (float& value : inputs) value = std::round(3 * value) * 16;
  for (size_t i = 0; i < inputs.size(); i += 128) inputs[i] = cuda::kMaxFp8;
  const auto error = [&](const MatrixSource& source) {
    return relative_error(multiply_once(&gpu_subject(), source, inputs),
                          multiply_once(nullptr, source, inputs));
  };
  // Tensor cores keep about 14 bits of a sum of FP8 products.
  EXPECT_LT(error(matrices.sources()[1]), 0x1p-8);
  // With blocks, each 128 inputs have a scale of their own.
  for (size_t i = 0; i < inputs.size(); ++i)
    inputs[i] *= 1 + 0.3F * static_cast<float>(i / 128 % 5);
  EXPECT_LT(error(matrices.sources()[2]), 0x1p-8);
}

TEST(CudaProducts, TheLargestSumsFitIn16Bits) {
  constexpr int kWidth = 256;
  const std::vector<float> values(16 * kWidth, 1.9999F);
  GemmMatrices matrices(16, kWidth);
  matrices.fp8.fill_codes(0x7e);
  matrices.blocks.fill_codes(0x7e);
  std::array sources = matrices.sources();
  sources[0] = float_matrix(values, kWidth);
  ScaledMatrix blocks = *sources[2].tensor.scaled;
  blocks.scales.bytes = std::as_bytes(std::span(values));
  sources[2].tensor = scaled_tensor("blocks", blocks, nullptr);
  for (const MatrixSource& source : sources) {
    EXPECT_LT(relative_error(multiply_once(&gpu_subject(), source, values),
                             multiply_once(nullptr, source, values)),
              0x1p-8);
  }
}

// On sm_90, the most rows take the large tile.
TEST(CudaProducts, TheTileChangesNoBit) {
  constexpr int kWidth = 256;
  GemmMatrices matrices(4096, kWidth);
  const std::vector<float> inputs = normal_values(129 * kWidth, 2);
  for (const MatrixSource& source : matrices.sources()) {
    const std::vector<float> many = multiply_once(&gpu_subject(), source, inputs);
    for (const int rows : {1, 17}) {
      const std::vector<float> few =
          multiply_once(&gpu_subject(), source, std::span(inputs).last(rows * kWidth));
      EXPECT_TRUE(same_bits(few, std::span(many).last(few.size()))) << rows;
    }
  }
}

TEST(CudaProducts, Fp4WeightsAreHeldExactly) {
  constexpr int kWidth = 192;
  std::vector<float> identity(kWidth * kWidth);
  for (int i = 0; i < kWidth; ++i) identity[i * (kWidth + 1)] = 1;
  for (const DType type : {DType::mxfp4, DType::nvfp4}) {
    const TestMatrix matrix(type, 20, kWidth, 1);
    MatrixSource source = matrix.source();
    source.tensor.tensor_scales = {{.factor = 2, .divisor = 8}};
    EXPECT_EQ(multiply_once(&gpu_subject(), source, identity),
              multiply_once(nullptr, source, identity));
  }
}

TEST(CudaProducts, Bf16WeightsAreHeldExactly) {
  const TestMatrix matrix(DType::bf16, 20, 64, 1);
  std::vector<float> identity(64 * 64);
  for (int i = 0; i < 64; ++i) identity[i * 65] = 1;
  EXPECT_EQ(multiply_once(&gpu_subject(), matrix.source(), identity),
            multiply_once(nullptr, matrix.source(), identity));
}

TEST(CudaProducts, RoundingToFp8GivesTheNearestCode) {
  const auto value_of = [](int code) {
    return std::ldexp(static_cast<float>(code < 8 ? code : 8 + code % 8),
                      std::max(code / 8, 1) - 10);
  };
  for (uint32_t code = 0; code < 126; ++code) {
    const float middle = (value_of(code) + value_of(code + 1)) / 2;
    EXPECT_EQ(cuda::to_fp8(-value_of(code)), code | 0x80);
    EXPECT_EQ(cuda::to_fp8(std::nextafter(middle, 0.0F)), code);
    EXPECT_EQ(cuda::to_fp8(middle), code + code % 2);
    EXPECT_EQ(cuda::to_fp8(std::nextafter(middle, INFINITY)), code + 1);
  }
  EXPECT_EQ(cuda::to_fp8(INFINITY), 0x7eU);
  EXPECT_EQ(cuda::to_fp8(NAN), 0x7fU);
}

TEST(CudaProducts, ExpertsOfSeveralTypesOrWithActOrderAreRefused) {
  const auto group = [](const TestMatrix& first, const TestMatrix& second) {
    const TestBackend backend(&gpu_subject(), 1);
    backend.ops->load_matrices(std::array{first.source(), second.source()}, {});
    const std::array experts = {Expert{MatrixId{0}, MatrixId{0}, MatrixId{0}},
                                Expert{MatrixId{1}, MatrixId{1}, MatrixId{1}}};
    backend.ops->group_experts({{2, 1, 32}, 0, experts});
  };
  const TestMatrix plain(DType::int4, 32, 32, 1);
  TestMatrix reordered = plain;
  reordered.shuffle_inputs(1);
  EXPECT_ERROR(group(plain, TestMatrix(DType::f16, 32, 32, 1)), "one weight type");
  EXPECT_ERROR(group(plain, reordered), "act-order");
}

}  // namespace
}  // namespace tokenmill
