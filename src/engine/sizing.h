#pragma once

#include <cstddef>
#include <string>

#include "engine/options.h"
#include "model/model.h"

namespace tokenmill {

struct Sizing {
  ModelLimits limits;
  std::string notice;  ///< Says why, if the context is shorter than the model's.
};

/// Chooses the context and the KV pool for a loaded model, given the bytes that are still free.
/// By default the pool takes at most half of them, and no more than its sequences can fill; a
/// default context shrinks to fit the pool. Settings that cannot be met fail with a remedy.
/// A draft model gets as many blocks as the model: out of the bytes that were asked for, or else
/// beside that half. A step has room for
/// `uncut_rows` of one prompt beside all other sequences, whatever its usual size. Rows and
/// sequences that the options leave to the memory are lowered to suit it.
Sizing size_engine(const Model& model, const EngineOptions& options, size_t available_bytes,
                   const Model* draft_model = nullptr, int uncut_rows = 0);

/// The tokens that the pool holds, in sequences as long as the context.
int pool_tokens(const CacheLayout& layout, const ModelLimits& limits);

/// What a draft model reserves beside a model with these limits.
ModelLimits draft_limits(const Model& draft_model, ModelLimits limits);

/// Such as "1.5 GiB".
std::string describe_bytes(size_t bytes);

}  // namespace tokenmill
