#include "formats/dtype.h"

#include <algorithm>
#include <array>

namespace tokenmill {
namespace {

constexpr std::array<DTypeInfo, 35> kDTypes = {{
    {DType::f32, "F32", 1, 4},
    {DType::f16, "F16", 1, 2},
    {DType::bf16, "BF16", 1, 2},
    {DType::q4_0, "Q4_0", 32, 18},
    {DType::q4_1, "Q4_1", 32, 20},
    {DType::q5_0, "Q5_0", 32, 22},
    {DType::q5_1, "Q5_1", 32, 24},
    {DType::q8_0, "Q8_0", 32, 34},
    {DType::q2_k, "Q2_K", 256, 84},
    {DType::q3_k, "Q3_K", 256, 110},
    {DType::q4_k, "Q4_K", 256, 144},
    {DType::q5_k, "Q5_K", 256, 176},
    {DType::q6_k, "Q6_K", 256, 210},
    {DType::iq1_s, "IQ1_S", 256, 50},
    {DType::iq1_m, "IQ1_M", 256, 56},
    {DType::iq2_xxs, "IQ2_XXS", 256, 66},
    {DType::iq2_xs, "IQ2_XS", 256, 74},
    {DType::iq2_s, "IQ2_S", 256, 82},
    {DType::iq3_xxs, "IQ3_XXS", 256, 98},
    {DType::iq3_s, "IQ3_S", 256, 110},
    {DType::iq4_nl, "IQ4_NL", 32, 18},
    {DType::iq4_xs, "IQ4_XS", 256, 136},
    {DType::mxfp4, "MXFP4", 32, 17},
    {DType::nvfp4, "NVFP4", 64, 36},
    {DType::tq1_0, "TQ1_0", 256, 54},
    {DType::tq2_0, "TQ2_0", 256, 66},
    {DType::q1_0, "Q1_0", 128, 18},
    {DType::q2_0, "Q2_0", 64, 18},
    {DType::int4, "INT4", 32, 16},
    {DType::int4_asymmetric, "INT4_ASYM", 32, 16},
    {DType::int8, "INT8", 32, 32},
    {DType::int8_asymmetric, "INT8_ASYM", 32, 32},
    {DType::fp8, "FP8", 32, 32},
    {DType::rotated_int8, "ROTATED_INT8", 64, 64},
    {DType::rotated_int4, "ROTATED_INT4", 64, 34},
}};

}  // namespace

const DTypeInfo& info(DType type) {
  return *std::ranges::find(kDTypes, type, &DTypeInfo::type);
}

std::optional<DType> dtype_from_gguf(uint32_t number) {
  for (const DTypeInfo& entry : kDTypes) {
    if (static_cast<uint32_t>(entry.type) == number && entry.type < DType::int4) return entry.type;
  }
  return std::nullopt;
}

}  // namespace tokenmill
