#include "formats/scaled_layouts.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/arithmetic.h"
#include "base/error.h"
#include "formats/damage.h"
#include "formats/scaled_matrix.h"
#include "formats/tensor_views.h"

// The tensors of a module with O outputs, I inputs and G groups of them, where P(n) is the number
// of 32-bit words that hold n codes:
//
//                codes                    scales               zero points
//   AWQ          qweight [I, P(O)]        scales [G, O]        qzeros [G, P(O)]
//   GPTQ         qweight [P(I), O]        scales [G, O]        qzeros [G, P(O)]
//   compressed   weight_packed [O, P(I)]  weight_scale [O, G]  weight_zero_point [P(O), G]
//     as bytes   weight [O, I]            weight_scale [O, G]  weight_zero_point [O, G]
//   FP8          weight [O, I]            weight_scale(_inv)
//
//                codes, in bytes          scales               the whole matrix's scale
//   NVFP4        weight_packed [O, I/2]   weight_scale [O, G]  weight_global_scale, which divides
//     ModelOpt   weight [O, I/2]          weight_scale [O, G]  weight_scale_2
//   MXFP4        NAME_blocks [O, G, 16]   NAME_scales [O, G]
//
// Scales that are not transposed may also cover blocks of outputs, or the whole matrix.

namespace tokenmill {
namespace {

[[noreturn]] void fail_misfit(const StoredArray& array, std::string_view fault) {
  fail("{}: tensor {} {}", array.file->path().string(), quoted_name(array.name), fault);
}

void require_shape(const StoredArray& array, int64_t rows, int64_t columns) {
  if (array.rows == rows && array.columns == columns) return;
  fail_misfit(array, fmt::format("is {} x {}, but the model's configuration implies {} x {}",
                                 array.rows, array.columns, rows, columns));
}

/// Codes of E2M1, two to a byte with the low nibble first, and a byte for each group's scale.
Tensor fp4_tensor(std::string name, DType type, const StoredArray& codes,
                  const StoredArray& scales) {
  const int64_t group_inputs = type == DType::nvfp4 ? 16 : 32;
  const int64_t inputs = scales.columns * group_inputs;
  return scaled_tensor(
      std::move(name),
      {.type = type,
       .outputs = scales.rows,
       .inputs = inputs,
       .group_inputs = group_inputs,
       .codes = {.bytes = codes.bytes, .bits = 4, .line_step = static_cast<size_t>(inputs / 2)},
       .scales = {scales.name, type, scales.rows, scales.columns, scales.bytes}},
      codes.file);
}

class ScaledModule {
 public:
  ScaledModule(const StoredQuantization& quantization, const ArrayLookup& arrays,
               std::string prefix, StoredArray codes, int64_t outputs, int64_t inputs)
      : quantization_(quantization),
        arrays_(arrays),
        prefix_(std::move(prefix)),
        codes_(std::move(codes)),
        matrix_{
            .type = DType::fp8,
            .outputs = outputs,
            .inputs = inputs,
            .group_inputs = inputs,
            .codes = {.bytes = codes_.bytes, .bits = 8, .line_step = static_cast<size_t>(inputs)}} {
    if (inputs % 32 != 0) {
      fail_misfit(codes_,
                  fmt::format("has {} inputs; quantized matrices need a multiple of 32", inputs));
    }
  }

  /// AWQ and GPTQ.
  Tensor from_qweight() {
    codes_.require_type({"I32"});
    const bool is_awq = quantization_.layout == ScaledLayout::awq;
    PackedCodes& codes = matrix_.codes;
    if (is_awq) {
      codes.bits = 4;
      require_shape(codes_, matrix_.inputs, words(matrix_.outputs));
      codes.line_step = 4 * codes_.columns;
      codes.across_outputs = codes.interleaved = true;
    } else {
      choose_bits(codes_.rows);
      require_shape(codes_, words(matrix_.inputs), matrix_.outputs);
      codes.line_step = 4;
      codes.word_step = 4 * codes_.columns;
    }
    const StoredArray scales = require("scales");
    matrix_.scales = scales.floats();
    matrix_.scales_transposed = true;
    choose_groups(scales.rows, "g_idx");
    require_shape(scales, matrix_.groups(), matrix_.outputs);

    const StoredArray zeros = require("qzeros");
    zeros.require_type({"I32"});
    require_shape(zeros, matrix_.groups(), words(matrix_.outputs));
    matrix_.zeros = {.bytes = zeros.bytes,
                     .bits = codes.bits,
                     .line_step = static_cast<size_t>(4 * zeros.columns),
                     .across_outputs = true,
                     .interleaved = is_awq,
                     .less_one = quantization_.layout == ScaledLayout::gptq_v1};
    if (zeros_are_all_middle()) matrix_.zeros.reset();
    return as_integers();
  }

  Tensor from_weight_packed() {
    codes_.require_type({"I32", "U8"});
    if (codes_.type == "U8") return from_nvfp4();
    choose_bits(codes_.columns);
    require_shape(codes_, matrix_.outputs, words(matrix_.inputs));
    matrix_.codes.line_step = 4 * codes_.columns;
    read_scale_grid();
    read_zero_points();
    return as_integers();
  }

  /// A byte to a code, or to two of NVFP4.
  Tensor from_weight() {
    if (arrays_(prefix_ + "pre_quant_scale")) {
      fail_misfit(codes_, "has a pre_quant_scale for its inputs, which is not supported");
    }
    if (codes_.type == "U8") return from_nvfp4();
    require_shape(codes_, matrix_.outputs, matrix_.inputs);
    read_scale_grid();
    if (codes_.type != "I8") return finished();
    matrix_.codes.is_signed = true;
    read_zero_points();
    return as_integers();
  }

 private:
  int64_t words(int64_t codes) const { return ceil_div(codes * matrix_.codes.bits, 32); }

  StoredArray require(const std::string& part) const {
    std::optional<StoredArray> found = arrays_(prefix_ + part);
    if (!found) fail_misfit(codes_, fmt::format("comes without its {}", part));
    return *std::move(found);
  }

  Tensor from_nvfp4() const {
    if (matrix_.inputs % 64 != 0) {
      fail_misfit(codes_,
                  fmt::format("has {} inputs; NVFP4 needs a multiple of 64", matrix_.inputs));
    }
    require_shape(codes_, matrix_.outputs, matrix_.inputs / 2);
    const StoredArray scales = require("weight_scale");
    scales.require_type({"F8_E4M3"});
    require_shape(scales, matrix_.outputs, matrix_.inputs / 16);
    const bool divides = quantization_.layout == ScaledLayout::compressed_tensors;
    const StoredArray whole = require(divides ? "weight_global_scale" : "weight_scale_2");
    const Tensor stored = whole.floats();
    require_shape(whole, 1, 1);
    const float value = tensor_values(stored)[0];
    if (!std::isfinite(value) || (divides && value == 0)) {
      fail_misfit(whole, fmt::format("has the value {}", value));
    }
    Tensor made = fp4_tensor(prefix_ + "weight", DType::nvfp4, codes_, scales);
    made.tensor_scales = {divides ? TensorScale{.divisor = value} : TensorScale{.factor = value}};
    return made;
  }

  /// The first scheme that `fits`, or else the main one, against which the shapes will then fail.
  template <typename Fits>
  const StoredQuantization::Scheme& scheme_that(const Fits& fits) const {
    const auto found = std::ranges::find_if(quantization_.schemes, fits);
    return found != quantization_.schemes.end() ? *found : quantization_.schemes[0];
  }

  void choose_bits(int64_t stored_words) {
    const auto fits = [&](const auto& scheme) {
      return matrix_.inputs / 32 * scheme.bits == stored_words;
    };
    matrix_.codes.bits = scheme_that(fits).bits;
  }

  /// The length of the runs that cut `size` into `count`, from among the schemes' `length`s.
  int64_t run_length(int64_t size, int64_t count, int StoredQuantization::Scheme::* length) const {
    const auto of = [&](const auto& scheme) {
      return scheme.*length != 0 ? std::min<int64_t>(scheme.*length, size) : size;
    };
    return of(scheme_that([&](const auto& scheme) { return ceil_div(size, of(scheme)) == count; }));
  }

  /// Act-order leaves each input where it was, and lists its group in the tensor `index_part`.
  void choose_groups(int64_t count, const std::string& index_part) {
    matrix_.group_inputs =
        run_length(matrix_.inputs, count, &StoredQuantization::Scheme::group_inputs);
    const std::optional<StoredArray> index = arrays_(prefix_ + index_part);
    if (!index || matrix_.groups() != count) return;
    index->require_type({"I32"});
    require_shape(*index, 1, matrix_.inputs);
    std::vector<int32_t> group_of(matrix_.inputs);
    std::memcpy(group_of.data(), index->bytes.data(), index->bytes.size());
    // compressed-tensors' way of saying that there is no order.
    if (std::ranges::count(group_of, -1) == matrix_.inputs) return;
    std::vector<int32_t> order(matrix_.inputs);
    std::vector<int64_t> filled(count);
    for (int32_t input = 0; input < matrix_.inputs; ++input) {
      const int64_t group = group_of[input];
      if (group < 0 || group >= count) {
        fail_misfit(*index, fmt::format("names group {}, but there are {}", group, count));
      }
      const int64_t place = group * matrix_.group_inputs + filled[group]++;
      if (filled[group] > matrix_.group_inputs || place >= matrix_.inputs) {
        fail_misfit(*index, fmt::format("puts too many inputs in group {}", group));
      }
      order[place] = input;
    }
    if (!std::ranges::is_sorted(order)) matrix_.input_order = std::move(order);
  }

  void read_scale_grid() {
    // Despite its name, weight_scale_inv multiplies.
    StoredArray scales = arrays_(prefix_ + "weight_scale_inv") ? require("weight_scale_inv")
                                                               : require("weight_scale");
    if (scales.rank == 1) std::swap(scales.rows, scales.columns);
    matrix_.scales = scales.floats();
    if (scales.columns > 1) choose_groups(scales.columns, "weight_g_idx");
    matrix_.group_outputs =
        scales.rows == 1 && scales.columns == 1
            ? matrix_.outputs
            : run_length(matrix_.outputs, scales.rows, &StoredQuantization::Scheme::group_outputs);
    require_shape(scales, ceil_div(matrix_.outputs, matrix_.group_outputs), matrix_.groups());
  }

  void read_zero_points() {
    const auto is_symmetric = [](const auto& scheme) {
      return scheme.type == integer_type(scheme.bits, true);
    };
    const bool may_lack = is_symmetric(scheme_that(is_symmetric));
    if (may_lack && !arrays_(prefix_ + "weight_zero_point")) return;
    const StoredArray zeros = require("weight_zero_point");
    zeros.require_type({"I32", "I8"});
    const int64_t bands = matrix_.scales.rows;
    const auto groups = static_cast<size_t>(matrix_.groups());
    if (zeros.type == "I32") {
      require_shape(zeros, words(bands), matrix_.groups());
      matrix_.zeros = {.bytes = zeros.bytes,
                       .bits = matrix_.codes.bits,
                       .line_step = 4,
                       .word_step = 4 * groups,
                       .across_outputs = true};
      return;
    }
    require_shape(zeros, bands, matrix_.groups());
    // A narrower code's zero point, stored as a signed byte, is one of the 8-bit type.
    matrix_.zeros = {.bytes = zeros.bytes, .bits = 8, .line_step = groups, .is_signed = true};
  }

  bool zeros_are_all_middle() const {
    const PackedCodes& zeros = *matrix_.zeros;
    for (int64_t output = 0; output < matrix_.outputs; ++output) {
      if (zeros.at(output, 0) != 1 << (zeros.bits - 1)) return false;
    }
    // Each line then has to repeat the one before.
    const std::span<const std::byte> later = zeros.bytes.subspan(zeros.line_step);
    return std::memcmp(zeros.bytes.data(), later.data(), later.size()) == 0;
  }

  Tensor as_integers() {
    const int bits = matrix_.zeros ? matrix_.zeros->bits : matrix_.codes.bits;
    matrix_.type = integer_type(bits, !matrix_.zeros);
    return finished();
  }

  Tensor finished() { return scaled_tensor(prefix_ + "weight", std::move(matrix_), codes_.file); }

  const StoredQuantization& quantization_;
  const ArrayLookup& arrays_;
  std::string prefix_;
  StoredArray codes_;
  ScaledMatrix matrix_;
};

}  // namespace

std::optional<Tensor> find_mxfp4_matrix(const ArrayLookup& arrays, const std::string& name) {
  const std::optional<StoredArray> blocks = arrays(name + "_blocks");
  if (!blocks) return std::nullopt;
  const std::optional<StoredArray> scales = arrays(name + "_scales");
  if (!scales) fail_misfit(*blocks, "comes without its scales");
  blocks->require_type({"U8"});
  scales->require_type({"U8"});
  require_shape(*blocks, scales->rows * scales->columns, 16);
  return fp4_tensor(name, DType::mxfp4, *blocks, *scales);
}

std::optional<Tensor> find_scaled_matrix(const StoredQuantization& quantization,
                                         const ArrayLookup& arrays, const std::string& name,
                                         int64_t outputs, int64_t inputs) {
  const std::string prefix = name.substr(0, name.rfind('.') + 1);
  const auto module = [&](const StoredArray& codes) {
    return ScaledModule(quantization, arrays, prefix, codes, outputs, inputs);
  };
  const ScaledLayout layout = quantization.layout;
  if (layout == ScaledLayout::mxfp4) return find_mxfp4_matrix(arrays, name);
  if (layout <= ScaledLayout::gptq_v2) {
    const auto codes = arrays(prefix + "qweight");
    return codes ? std::optional(module(*codes).from_qweight()) : std::nullopt;
  }
  if (const auto codes = arrays(prefix + "weight_packed"))
    return module(*codes).from_weight_packed();
  const auto codes = arrays(name);
  if (!codes) return std::nullopt;
  codes->require_type({"F32", "F16", "BF16", "I8", "U8", "F8_E4M3"});
  if (codes->type != "I8" && codes->type != "U8" && codes->type != "F8_E4M3") return std::nullopt;
  return module(*codes).from_weight();
}

}  // namespace tokenmill
