#include "formats/safetensors.h"

#include <cstdlib>

#include "base/error.h"
#include "formats/generation_config.h"
#include "formats/scaled_layouts.h"
#include "formats/scaled_matrix.h"
#include "fuzz/memory_file.h"
#include "model/checkpoint/checkpoint.h"

namespace tokenmill {
namespace {

/// Reads a matrix that the files in tests/checkpoints have, in every layout.
void read_scaled_matrices(const SafetensorsFile& file) {
  constexpr int kOutputs = 32;
  constexpr int kInputs = 128;
  StoredQuantization quantization;
  for (int bits = 2; bits <= 8; ++bits) {
    quantization.schemes.push_back(
        {integer_type(bits, true), bits, bits % 4 * 32, bits > 5 ? 16 : 1});
  }
  const auto arrays = [&](const std::string& name) { return file.array(name); };
  for (const ScaledLayout layout : {ScaledLayout::awq, ScaledLayout::gptq_v1, ScaledLayout::fp8}) {
    quantization.layout = layout;
    try {
      const auto tensor = find_scaled_matrix(
          quantization, arrays, "model.layers.0.mlp.down_proj.weight", kOutputs, kInputs);
      std::vector<float> values(kOutputs * kInputs);
      if (tensor) dequantize_rows(*tensor, 0, kOutputs, values.data());
    } catch (const Error& error) {
      if (*error.what() == '\0') std::abort();
    }
  }
}

}  // namespace
}  // namespace tokenmill

// An input that starts with a brace is a config.json; any other is a safetensors file.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::filesystem::path path = tokenmill::memory_file(data, size);
  try {
    if (size > 0 && data[0] == '{') {
      const tokenmill::ModelConfig config = tokenmill::read_model_config(path);
      if (std::ssize(config.rope_frequencies) * 2 > config.head_dim) std::abort();
      tokenmill::read_generation_config(path);
      return 0;
    }
    const tokenmill::SafetensorsFile file(path);
    tokenmill::read_scaled_matrices(file);
    const auto tensor = file.tensor("w");
    if (tensor && &tensor->row(tensor->rows - 1).back() > &tensor->file->bytes().back())
      std::abort();
  } catch (const tokenmill::Error&) {
    return 0;
  }
  return 0;
}
