#pragma once

#include "formats/quant_block.h"
#include "formats/tensor.h"

namespace tokenmill {

/// Rounds 32 values to a Q8_0 or Q4_0 block.
void quantize_block(DType type, const float* values, QuantBlock& block);

/// Block `index` of one of the tensor's rows as `type`, which is the tensor's own quantized type,
/// or Q8_0 or Q4_0 for a floating-point tensor.
void read_block_as(DType type, const Tensor& tensor, std::span<const std::byte> row, int64_t index,
                   QuantBlock& block);

}  // namespace tokenmill
