#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <random>

#include "backend/reference/reference_backend.h"
#include "formats/half.h"
#include "formats/quant_block.h"
#include "formats/scaled_matrix.h"

namespace tokenmill {

/// A back end to compare with the reference.
struct Subject {
  std::string name;  ///< Letters, digits and underscores.
  std::function<std::unique_ptr<Backend>(KvType, ThreadPool&)> make;
  /// The least relative error to allow a product or an embedding, if it rounds all weights.
  double rounding = 0;
  bool delta_rule = true;
  bool mixed_experts = true;  ///< Whether a layer's experts may differ in type.
  bool rotated_types = false;
  bool low_bit_types = false;  ///< With NVFP4, and a scale for a whole matrix.
  double bf16_error = 0;       ///< Of a product, if it rounds the inputs of BF16 weights to BF16.
};

/// Each program that links the suite defines this.
const std::vector<Subject>& subjects();

inline std::vector<const Subject*> each_subject() {
  std::vector<const Subject*> each;
  for (const Subject& subject : subjects()) each.push_back(&subject);
  return each;
}

inline std::string subject_name(const testing::TestParamInfo<const Subject*>& each) {
  return each.param->name;
}

/// What fp32 sums in another order may differ by.
inline constexpr double kSummationError = 2e-6;
/// Rounding 32 normal values to eight bits is wrong by about 0.0055 of their size; the bounded
/// rounding for 8-bit weights on AVX2, by about 0.007.
inline constexpr double kActivationError = 0.009;

inline std::vector<float> normal_values(size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

/// A matrix of any type. Quantized ones are random bits, apart from their scales and offsets.
class TestMatrix {
 public:
  TestMatrix(DType type, int rows, int columns, unsigned seed)
      : type_(type), rows_(rows), columns_(columns), bytes_(rows * storage_bytes(type, columns)) {
    std::mt19937 random(seed);
    for (std::byte& byte : bytes_) byte = static_cast<std::byte>(random());
    values_ = normal_values(bytes_.size() / info(type).block_bytes + 1, seed);
    if (has_separate_scales(type)) zeros_ = bytes_;
    put_values();
  }

  /// Sets every code, and every sub-scale, from one byte.
  void fill_codes(uint8_t byte) {
    std::ranges::fill(bytes_, std::byte{byte});
    put_values();
  }

  // These two matter only to a type with separate scales.
  void set_group_inputs(int count) { group_inputs_ = count; }
  void shuffle_inputs(unsigned seed) {
    input_order_.resize(columns_);
    std::iota(input_order_.begin(), input_order_.end(), 0);
    std::shuffle(input_order_.begin(), input_order_.end(), std::mt19937(seed));
  }

  MatrixSource source() const {
    if (!has_separate_scales(type_)) return {{"matrix", type_, rows_, columns_, bytes_}, type_};
    const int bits = info(type_).block_bytes / 4;
    const size_t line = storage_bytes(type_, columns_);
    ScaledMatrix matrix{type_, rows_, columns_, group_inputs_, 1, {bytes_, bits, line}};
    if (quant_scheme(type_).has_offset) matrix.zeros = {zeros_, bits, line};
    matrix.scales = {"", DType::f32, rows_, matrix.groups(), std::as_bytes(std::span(values_))};
    matrix.input_order = input_order_;
    return {scaled_tensor("matrix", matrix, nullptr), type_};
  }

 private:
  void put_values() {
    const size_t size = info(type_).block_bytes;
    const size_t halves = quant_scheme(type_).has_offset ? 2 : 1;
    const bool at_end = type_ == DType::q2_k || type_ == DType::q3_k || type_ == DType::q6_k ||
                        type_ == DType::tq1_0 || type_ == DType::tq2_0;
    for (size_t i = 0; i < bytes_.size() / size; ++i) {
      std::byte* block = &bytes_[i * size];
      if (type_ == DType::f32 || type_ == DType::bf16) {
        std::memcpy(block, reinterpret_cast<const std::byte*>(&values_[i]) + 4 - size, size);
      } else if (type_ == DType::mxfp4) {
        *block = static_cast<std::byte>(128 + std::lround(values_[i]));
      } else if (type_ == DType::iq1_m) {
        block[size - 1] &= std::byte{0xbf};  // The top bit of the scale's exponent.
      } else if (type_ == DType::fp8) {
        std::replace_if(
            block, block + size, [](std::byte code) { return (code << 1) == std::byte{0xfe}; },
            std::byte{0x7e});  // NaN
      } else if (!has_separate_scales(type_) && type_ != DType::nvfp4) {
        for (size_t field = 0; field < halves; ++field) {
          const uint16_t half = float_to_half(values_[i + field] / 64);
          std::memcpy(block + (at_end ? size - 2 * halves : 0) + 2 * field, &half, 2);
        }
      }
    }
  }

  DType type_;
  int rows_;
  int columns_;
  std::vector<std::byte> bytes_;
  std::vector<float> values_;
  int group_inputs_ = 96;  // So that the last group is short.
  std::vector<std::byte> zeros_;
  std::vector<int32_t> input_order_;
};

/// `values` must outlive the source.
inline MatrixSource float_matrix(std::span<const float> values, int columns,
                                 DType type = DType::f32) {
  const auto rows = static_cast<int64_t>(values.size()) / columns;
  return {{"matrix", DType::f32, rows, columns, std::as_bytes(values)}, type};
}

/// The root of the summed squared error, over that of the expected values.
inline double relative_error(std::span<const float> actual, std::span<const float> expected) {
  EXPECT_EQ(actual.size(), expected.size());
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(static_cast<double>(actual[i]) - expected[i], 2);
    size += std::pow(static_cast<double>(expected[i]), 2);
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

inline void append(std::vector<float>& values, std::span<const float> more) {
  values.insert(values.end(), more.begin(), more.end());
}

inline bool same_bits(std::span<const float> a, std::span<const float> b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size_bytes()) == 0;
}

/// A back end with its threads; the reference if `subject` is null.
struct TestBackend {
  explicit TestBackend(const Subject* subject, int threads = 2, KvType kv_type = KvType::f16)
      : pool(threads),
        ops(subject != nullptr ? subject->make(kv_type, pool) : make_reference_backend()) {}

  BufferId buffer_of(std::span<const float> values, int width) const {
    const BufferId id = ops->allocate_buffer(static_cast<int>(values.size()) / width, width);
    ops->write(id, values);
    return id;
  }

  std::vector<float> read(BufferId id, int rows) const {
    const std::span<float> values = ops->read(id, rows);
    return {values.begin(), values.end()};
  }

  ThreadPool pool;
  std::unique_ptr<Backend> ops;
};

}  // namespace tokenmill
