#include "tools/batch/identity.h"

#include <algorithm>
#include <set>

#include "base/files.h"
#include "base/json.h"
#include "engine/pooling/pooling_config.h"
#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/weight_files.h"
#include "model/resolve.h"
#include "model/task.h"
#include "model/vision/mmproj.h"
#include "tools/batch/digest.h"

namespace tokenmill::batch {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> model_files(const fs::path& model, bool random_weights) {
  std::set<fs::path> files;
  const bool generates = task_of(model) == Task::generate;
  if (!random_weights) {
    const auto weights = generates ? open_checkpoint(model)->files() : WeightFiles(model).files();
    files.insert(weights.begin(), weights.end());
  }
  if (!generates) {
    for (const fs::path& file : pooling_files(model)) files.insert(file);
  }
  if (!is_directory(model)) files.insert(model);
  for (const char* name :
       {"config.json", "generation_config.json", "tokenizer.json", "tiktoken.model",
        "tokenizer_config.json", "chat_template.jinja", "chat_template.json"}) {
    if (std::error_code ignored; exists(model / name, ignored)) files.insert(model / name);
  }
  return files;
}

/// Those that say how images and sound are read.
std::set<fs::path> media_files(const fs::path& model) {
  std::set<fs::path> files;
  if (is_directory(model)) {
    for (const char* name : {"preprocessor_config.json", "processor_config.json"}) {
      if (exists(model / name)) files.insert(model / name);
    }
  } else {
    for (const fs::path& mmproj : find_mmproj_files(model)) files.insert(mmproj);
  }
  return files;
}

Digest digest_of_files(const std::set<fs::path>& files) {
  constexpr size_t kPieceBytes = size_t{16} << 20;
  Digest digest;
  for (const fs::path& path : files) {
    const MappedFile file(path);
    for (auto rest = file.bytes(); !rest.empty();) {
      const auto piece = rest.first(std::min(rest.size(), kPieceBytes));
      digest = Digest::of({reinterpret_cast<const char*>(piece.data()), piece.size()}, digest.low);
      file.release(piece);
      rest = rest.subspan(piece.size());
    }
  }
  return digest;
}

Digest digest_of_adapter(const std::string& source) {
  const fs::path path = resolve_adapter(source);
  if (!is_directory(path)) return digest_of_files({path});
  return digest_of_files({path / "adapter_config.json", path / "adapter_model.safetensors"});
}

template <typename Value>
Json value_or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace

Json job_identity(const JobOptions& options, const fs::path& model) {
  const LocalSettings& settings = options.settings;
  const RuntimeOptions& runtime = settings.model.runtime;
  const SamplingOverrides& sampling = settings.generation.overrides;
  Json identity;
  identity["model"] = digest_of_files(model_files(model, runtime.loading.random_weights)).hex();
  identity["processor configuration"] = digest_of_files(media_files(model)).hex();
  identity["--mm-processor-kwargs"] = Digest::of(runtime.processor_settings).hex();
  identity["--quantization"] = static_cast<int>(runtime.loading.quantization);
  // Two entries, since a journal need not have the second.
  const KvType kv_type = runtime.loading.backend.kv_type;
  identity["--kv-cache-dtype"] = kv_type == KvType::int8 ? 1 : kv_type == KvType::f32 ? 2 : 0;
  identity["--kv-cache-dtype (f16 or auto)"] = kv_type == KvType::f16;
  identity["--tensor-parallel-size"] = runtime.loading.parallel.tensor;
  identity["--max-model-len"] = value_or_null(runtime.engine.max_model_len);
  identity["--chat-template"] = Digest::of(runtime.chat_template.value_or("")).hex();
  const auto& kwargs = settings.generation.chat_template_kwargs;
  identity["--default-chat-template-kwargs"] =
      kwargs ? Json(Digest::of(dump_json(*kwargs)).hex()) : Json();
  identity["--served-model-name"] = settings.model.names;
  for (const AdapterSource& adapter : settings.adapters.sources) {
    identity["adapter " + adapter.name] = digest_of_adapter(adapter.path).hex();
  }
  identity["--generation-config"] = settings.generation.model_defaults;
  identity["--allow-special-tokens"] = settings.generation.special_tokens_in_messages;
  identity["--seed"] = options.seed;
  identity["--temperature"] = value_or_null(sampling.temperature);
  identity["--top-p"] = value_or_null(sampling.top_p);
  identity["--top-k"] = value_or_null(sampling.top_k);
  identity["--min-p"] = value_or_null(sampling.min_p);
  identity["--presence-penalty"] = value_or_null(sampling.presence_penalty);
  identity["--frequency-penalty"] = value_or_null(sampling.frequency_penalty);
  identity["--repetition-penalty"] = value_or_null(sampling.repetition_penalty);
  identity["--max-tokens"] = value_or_null(sampling.max_tokens);
  return identity;
}

}  // namespace tokenmill::batch
