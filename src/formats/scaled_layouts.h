#pragma once

#include <functional>
#include <optional>
#include <string>

#include "formats/safetensors.h"
#include "formats/stored_quantization.h"

namespace tokenmill {

/// A checkpoint's tensor by name; empty if it has none.
using ArrayLookup = std::function<std::optional<StoredArray>(const std::string& name)>;

/// NAME_blocks and NAME_scales, as gpt-oss stores its experts, read in place as one MXFP4 matrix
/// with the rows of each expert in turn. Empty if there are no such blocks.
std::optional<Tensor> find_mxfp4_matrix(const ArrayLookup& arrays, const std::string& name);

/// The matrix MODULE.weight, put together from the module's codes, scales and zero points. Empty if
/// the module has no codes. Fails, naming the tensor, unless they all fit `outputs` x `inputs`.
std::optional<Tensor> find_scaled_matrix(const StoredQuantization& quantization,
                                         const ArrayLookup& arrays, const std::string& name,
                                         int64_t outputs, int64_t inputs);

}  // namespace tokenmill
