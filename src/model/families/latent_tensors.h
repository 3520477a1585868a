#pragma once

#include "model/checkpoint/tensor_layout.h"

namespace tokenmill {

/// The rules that make k_b_proj and v_b_proj of `stored`, which holds each head's keys and then its
/// values.
std::vector<TensorRule> latent_rules(std::string_view stored);

}  // namespace tokenmill
