#pragma once

#include "backend/cpu/kernels/float_attention.h"
#include "backend/cpu/kernels/integer_attention.h"
#include "backend/cpu/kernels/integer_product.h"
#include "backend/cpu/kernels/low_rank.h"
#include "backend/cpu/kernels/probes.h"
#include "backend/cpu/kernels/recurrence.h"
#include "backend/cpu/kernels/rotated_product.h"

namespace tokenmill::cpu {
namespace {

inline ProductKernels product_kernels(DType type) {
  switch (type) {
    case DType::f32:
      return kFloatProduct<float>;
    case DType::f16:
      return kFloatProduct<Half>;
    case DType::bf16:
      return kFloatProduct<BFloat>;
    case DType::q4_0:
      return kIntegerProduct<DType::q4_0>;
    case DType::q4_1:
      return kIntegerProduct<DType::q4_1>;
    case DType::q5_0:
      return kIntegerProduct<DType::q5_0>;
    case DType::q5_1:
      return kIntegerProduct<DType::q5_1>;
    case DType::q8_0:
      return kIntegerProduct<DType::q8_0>;
    case DType::q2_k:
      return kIntegerProduct<DType::q2_k>;
    case DType::q3_k:
      return kIntegerProduct<DType::q3_k>;
    case DType::q4_k:
      return kIntegerProduct<DType::q4_k>;
    case DType::q5_k:
      return kIntegerProduct<DType::q5_k>;
    case DType::q6_k:
      return kIntegerProduct<DType::q6_k>;
    case DType::iq4_nl:
      return kIntegerProduct<DType::iq4_nl>;
    case DType::iq4_xs:
      return kIntegerProduct<DType::iq4_xs>;
    case DType::mxfp4:
      return kIntegerProduct<DType::mxfp4>;
    case DType::nvfp4:
      return kIntegerProduct<DType::nvfp4, false>;
    case DType::iq1_s:
      return kIntegerProduct<DType::iq1_s, false>;
    case DType::iq1_m:
      return kIntegerProduct<DType::iq1_m, false>;
    case DType::iq2_xxs:
      return kIntegerProduct<DType::iq2_xxs, false>;
    case DType::iq2_xs:
      return kIntegerProduct<DType::iq2_xs, false>;
    case DType::iq2_s:
      return kIntegerProduct<DType::iq2_s, false>;
    case DType::iq3_xxs:
      return kIntegerProduct<DType::iq3_xxs, false>;
    case DType::iq3_s:
      return kIntegerProduct<DType::iq3_s, false>;
    case DType::tq1_0:  // Its panels are the same.
    case DType::tq2_0:
      return kIntegerProduct<DType::tq2_0, false>;
    case DType::q1_0:
      return kIntegerProduct<DType::q1_0, false>;
    case DType::q2_0:
      return kIntegerProduct<DType::q2_0, false>;
    case DType::int4:
      return kIntegerProduct<DType::int4>;
    case DType::int4_asymmetric:
      return kIntegerProduct<DType::int4_asymmetric>;
    case DType::int8:
      return kIntegerProduct<DType::int8>;
    case DType::int8_asymmetric:
      return kIntegerProduct<DType::int8_asymmetric>;
    case DType::rotated_int8:
      return rotated_product<DType::rotated_int8>();
    case DType::rotated_int4:
      return rotated_product<DType::rotated_int4>();
    case DType::fp8:  // Packing makes Q8_0 of it.
      break;
  }
  __builtin_unreachable();
}

inline AttentionKernels attention_kernels(KvType type) {
  if (type == KvType::int8)
    return {rotate_and_store<int8_t>, attend<IntegerAttention>, merge_chunks<int8_t>};
  if (type == KvType::f32)
    return {rotate_and_store<float>, attend<FloatAttention<float>>, merge_chunks<float>};
  return {rotate_and_store<Half>, attend<FloatAttention<Half>>, merge_chunks<Half>};
}

constexpr Kernels kernel_table(const char* name) {
  return {name,
          product_kernels,
          attention_kernels,
          {convolve, advance_delta_rule, advance_mamba, gate_normalised},
          rotate_inputs,
          normalise,
          add_row,
          scale_row,
          multiply_row,
          clamp_row,
          add_bias,
          activate,
          store_sums,
          store_gated,
          add_weighted,
          shrink_low_rank,
          expand_low_rank,
          read_memory,
          repeat_integer_products,
          repeat_float_products};
}

}  // namespace
}  // namespace tokenmill::cpu
