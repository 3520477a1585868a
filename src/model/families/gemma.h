#pragma once

#include "model/families/family.h"

// What Gemma 4 has from the earlier ones.
namespace tokenmill {

/// The scores are divided by the root of `query_scalar`.
void set_gemma_blocks(double query_scalar, ModelConfig& config);

RopeSettings read_local_rope(const JsonFields& settings, const ModelConfig& config);
RopeSettings read_local_rope(const GgufSettings& settings, const ModelConfig& config);

/// Gives the sliding layers this RoPE of their own.
void set_local_rope(std::string_view source, const RopeSettings& rope, ModelConfig& config);

TensorLayout gemma_gguf();

}  // namespace tokenmill
