#include "quantize/old_output.h"

#include "base/error.h"
#include "formats/gguf.h"
#include "model/families/family.h"
#include "quantize/tensors.h"

namespace tokenmill::quantize {
namespace {

namespace fs = std::filesystem;

/// Why the output must stay; empty if it may go.
std::string_view reason_to_keep(const QuantizeOptions& options, const Checkpoint& source) {
  std::optional<GgufFile> old;
  try {
    old.emplace(options.output);
  } catch (const Error&) {
    return "is not a GGUF file";
  }
  std::string name = options.name;
  if (is_gguf(options.model)) {
    name = GgufFile(options.model, GgufFile::Parts::all).string("general.name").value_or("");
  }
  const ModelConfig& config = source.config();
  const std::string architecture(gguf_family(config).gguf_architecture);
  if (old->string("general.name").value_or("") != name ||
      old->string("general.architecture") != architecture ||
      old->integer(architecture + ".embedding_length") != config.hidden_size) {
    return "is another model";
  }
  uintmax_t source_bytes = 0;
  for (const fs::path& file : source.files()) source_bytes += file_size(file);
  const bool is_rerun = old->integer("general.file_type") == options.type.number;
  if (!is_rerun && file_size(options.output) > source_bytes && has_quantized_matrices(source)) {
    return "is more precise than MODEL";
  }
  return "";
}

}  // namespace

void check_old_output(const QuantizeOptions& options, const Checkpoint& source) {
  const fs::path& output = options.output;
  if (!exists(output)) return;
  std::vector<fs::path> inputs = source.files();
  if (options.calibration) inputs.push_back(*options.calibration);
  for (const fs::path& input : inputs) {
    if (std::error_code absent; equivalent(input, output, absent)) {
      fail<UsageError>("--output {} would replace an input; choose another name", output.string());
    }
  }
  if (file_size(output) == 0) return;
  if (const std::string_view reason = reason_to_keep(options, source); !reason.empty()) {
    fail<UsageError>("--output {} {}; remove it, or choose another name", output.string(), reason);
  }
}

}  // namespace tokenmill::quantize
