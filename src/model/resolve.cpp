#include "model/resolve.h"

#include "base/error.h"
#include "formats/json_fields.h"
#include "formats/safetensors.h"
#include "model/adapter/adapter_file.h"
#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/gguf_model.h"
#include "model/draft/mtp.h"
#include "model/encoder/text_encoder_config.h"
#include "model/task.h"
#include "model/vision/mmproj.h"

namespace tokenmill {

void require_supported(const std::filesystem::path& path) {
  const std::string type =
      is_gguf(path) ? ""
                    : JsonFields::read(find_config_json(path)).string("model_type").value_or("");
  if (is_text_encoder(type)) {
    read_text_encoder_config(path);
  } else if (task_of(path) != Task::transcribe) {
    read_model_config(path);
  }
}

std::filesystem::path resolve_model(const std::string& model, const std::string& revision,
                                    ModelParts parts, bool with_drafter,
                                    const DownloadWatcher& watcher) {
  return resolve_model(
      model, revision, parts,
      {require_supported, std::bind_front(&GgufHeaderCheck::check, GgufHeaderCheck()),
       is_supported_projector, with_drafter ? has_mtp_layer : nullptr},
      watcher);
}

std::filesystem::path resolve_adapter(const std::string& adapter) {
  return resolve_model(adapter, "main", ModelParts::adapter,
                       SupportCheck{check_peft_adapter, check_gguf_adapter, nullptr});
}

bool is_bare_config(const std::filesystem::path& path) {
  return std::filesystem::is_directory(path) ? !std::filesystem::exists(path / "tokenizer.json")
                                             : path.extension() == ".json";
}

void require_generator(const std::string& name, const std::filesystem::path& path) {
  if (const Task task = task_of(path); task != Task::generate) {
    fail<UsageError>("{} {}, and this needs a model that generates text", name, describe(task));
  }
}

std::filesystem::path resolve_generator(const std::string& model, const std::string& revision,
                                        ModelParts parts) {
  std::filesystem::path path = resolve_model(model, revision, parts);
  require_generator(model, path);
  return path;
}

}  // namespace tokenmill
