#pragma once

#include <cstddef>
#include <string>

#include "service/model_card.h"

namespace tokenmill {

/// A model's part of the memory that several share.
struct MemoryGrant {
  size_t bytes = 0;        ///< For its weights, a drafter, its steps and its KV cache when full.
  bool is_sole = false;    ///< It takes whatever there is, so no other model may be loaded.
  RuntimeOptions options;  ///< That keep it within the bytes.
};

/// It depends on the limit and not on the other models, so neither does a model's context. With
/// `may_page`, experts that do not fit stay on disk. Throws a 507 if the model can never fit.
MemoryGrant grant_memory(const std::string& name, const ModelCard& card, RuntimeOptions options,
                         size_t limit, bool may_page);

}  // namespace tokenmill
