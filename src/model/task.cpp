#include "model/task.h"

#include <algorithm>
#include <array>

#include "formats/gguf.h"
#include "formats/json_fields.h"
#include "formats/safetensors.h"
#include "model/encoder/text_encoder_config.h"

namespace tokenmill {

std::string_view describe(Task task) {
  constexpr std::array kJobs = {"generates text", "embeds text", "reranks documents",
                                "transcribes speech"};
  return kJobs[static_cast<int>(task)];
}

Task task_of(const std::filesystem::path& path) {
  if (is_gguf(path)) return Task::generate;
  const std::filesystem::path config_json = find_config_json(path);
  const JsonFields config = JsonFields::read(config_json);
  const std::string type = config.string("model_type").value_or("");
  if (type == "whisper") return Task::transcribe;
  const auto classifies = [](const std::string& name) {
    return name.ends_with("ForSequenceClassification");
  };
  if (std::ranges::any_of(config.strings("architectures"), classifies)) return Task::rerank;
  return is_text_encoder(type) || exists(config_json.parent_path() / "modules.json")
             ? Task::embed
             : Task::generate;
}

}  // namespace tokenmill
