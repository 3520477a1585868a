#include "quantize/type_plan.h"

#include <array>

namespace tokenmill::quantize {
namespace {

constexpr auto kFileTypes = std::to_array<FileType>({
    {"Q4_K_M", 15, DType::q4_k, true},
    {"Q5_K_M", 17, DType::q5_k, true},
    {"Q2_K", 10, DType::q2_k, false},
    {"Q3_K", 11, DType::q3_k, false},
    {"IQ4_XS", 30, DType::iq4_xs, false},
    {"IQ4_NL", 25, DType::iq4_nl, false},
    {"Q4_0", 2, DType::q4_0, false},
    {"Q4_1", 3, DType::q4_1, false},
    {"Q4_K", 14, DType::q4_k, false},
    {"Q5_0", 8, DType::q5_0, false},
    {"Q5_1", 9, DType::q5_1, false},
    {"Q5_K", 16, DType::q5_k, false},
    {"Q6_K", 18, DType::q6_k, false},
    {"Q8_0", 7, DType::q8_0, false},
    {"F16", 1, DType::f16, false},
    {"BF16", 32, DType::bf16, false},
    {"F32", 0, DType::f32, false},
});

/// `type`, or if its blocks do not divide the width, one with short blocks that is no coarser.
DType fitted_type(DType type, int columns) {
  if (columns % info(type).block_values == 0) return type;
  if (columns % 32 != 0) return DType::f16;
  if (type == DType::q4_k) return DType::q5_0;
  if (type == DType::q5_k) return DType::q5_1;
  return type == DType::q6_k ? DType::q8_0 : DType::iq4_nl;
}

/// The layers where llama.cpp's mixes are wider, so that a name means the same size in both.
bool is_wider_layer(int layer, int layers) {
  const int edge = layers / 8;
  return layer < edge || layer >= 7 * layers / 8 || (layer - edge) % 3 == 2;
}

DType wanted_type(const FileType& file_type, const ModelConfig& config, const FileTensor& tensor) {
  if (!is_quantized(file_type.type) || file_type.type == DType::q8_0) return file_type.type;
  if (is_head(tensor.parts[0], config)) return DType::q6_k;
  const auto is = [&](const char* kind) { return tensor.name.find(kind) != std::string::npos; };
  const bool widened = file_type.is_mix && is_wider_layer(tensor.layer(), config.layers) &&
                       (is(".attn_v.") || is(".attn_qkv.") || is(".ffn_down"));
  return widened ? DType::q6_k : file_type.type;
}

/// The sum over the tensor's parts; empty unless it is quantizable.
std::vector<TypeCost> costs_of(const FileTensor& tensor, const TypeCosts& costs) {
  std::vector<TypeCost> sums;
  for (const TensorSpec& part : tensor.parts) {
    const auto found = costs.find(part.name);
    if (found == costs.end()) continue;
    sums.resize(found->second.size());
    for (size_t i = 0; i < sums.size(); ++i) {
      sums[i] = {found->second[i].type, sums[i].divergence + found->second[i].divergence};
    }
  }
  return sums;
}

}  // namespace

std::span<const FileType> file_types() {
  return kFileTypes;
}

void plan_fixed(const FileType& file_type, const ModelConfig& config,
                std::span<FileTensor> tensors) {
  for (FileTensor& tensor : tensors) {
    if (!tensor.is_quantizable()) continue;
    tensor.type = fitted_type(wanted_type(file_type, config, tensor), tensor.columns());
  }
}

std::vector<DType> candidate_types(int columns) {
  if (columns % 256 == 0) {
    return {DType::q2_k, DType::q3_k, DType::iq4_xs, DType::q4_k,
            DType::q5_k, DType::q6_k, DType::q8_0};
  }
  if (columns % 32 == 0) return {DType::iq4_nl, DType::q4_1, DType::q5_0, DType::q5_1, DType::q8_0};
  return {DType::f16};
}

size_t plan_bytes(std::span<const FileTensor> tensors) {
  size_t bytes = 0;
  for (const FileTensor& tensor : tensors) bytes += tensor.is_quantizable() ? tensor.bytes() : 0;
  return bytes;
}

void plan_within(size_t budget, const TypeCosts& costs, std::span<FileTensor> tensors) {
  std::vector<std::vector<TypeCost>> options;
  for (FileTensor& tensor : tensors) {
    options.push_back(costs_of(tensor, costs));
    if (!options.back().empty()) tensor.type = options.back()[0].type;
  }
  std::vector<size_t> chosen(tensors.size());
  for (size_t used = plan_bytes(tensors);;) {
    struct Upgrade {
      double gain = 0;
      size_t tensor, option, bytes;
    } best{};
    for (size_t i = 0; i < tensors.size(); ++i) {
      for (size_t option = chosen[i] + 1; option < options[i].size(); ++option) {
        const size_t bytes =
            storage_bytes(options[i][option].type, tensors[i].values()) - tensors[i].bytes();
        const double gain = (options[i][chosen[i]].divergence - options[i][option].divergence) /
                            static_cast<double>(bytes);
        if (used + bytes <= budget && gain > best.gain) best = {gain, i, option, bytes};
      }
    }
    if (best.gain == 0) return;
    chosen[best.tensor] = best.option;
    tensors[best.tensor].type = options[best.tensor][best.option].type;
    used += best.bytes;
  }
}

}  // namespace tokenmill::quantize
