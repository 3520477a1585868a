#pragma once

#include <optional>
#include <string>

#include "engine/options.h"
#include "settings/flags.h"

namespace tokenmill {

/// MODEL (or --model) and --revision. Returns MODEL's flag, which is not yet required.
Flag& add_model_flags(Flags& flags, std::string& model, std::string& revision);

/// --chat-template, a file or Jinja source. `source` receives the source.
void add_chat_template_flag(Flags& flags, std::optional<std::string>& source);

/// --quantization, which also knows vLLM's names for its methods.
void add_quantization_flag(Flags& flags, Quantization& quantization);

/// The flags above, all others that say how to load and run a model, and those known only from
/// vLLM. Returns MODEL's flag, so that most commands call `add_engine_flags(...).required()`.
Flag& add_engine_flags(Flags& flags, RuntimeOptions& options);

/// --tensor-parallel-size and --pipeline-parallel-size.
void add_parallel_flags(Flags& flags, ParallelSizes& sizes);

/// --[no-]speculation, and --speculative-config as vLLM spells it.
void add_speculation_flags(Flags& flags, RuntimeOptions& options);

}  // namespace tokenmill
