#pragma once

#include "model/families/gguf_settings.h"

// DeepSeek V3's way of choosing experts, which later families took over.
namespace tokenmill {

/// Each reads what read_experts() does too.
void read_sigmoid_experts(const JsonFields& settings, ModelConfig& config);
/// `normalize` is for a file that does not say.
void read_sigmoid_experts(const GgufSettings& settings, bool normalize, ModelConfig& config);
void write_sigmoid_experts(const ModelConfig& config, GgufMetadata& keys);

/// Leaves the first `count` layers without experts.
void make_first_layers_dense(int64_t count, ModelConfig& config);

}  // namespace tokenmill
