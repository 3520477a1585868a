#include "model/task.h"

#include <algorithm>
#include <array>

#include "base/strings.h"
#include "formats/gguf.h"
#include "formats/json_fields.h"
#include "formats/safetensors.h"
#include "model/encoder/text_encoder_config.h"

namespace tokenmill {
namespace {

Task task_of_gguf(const GgufFile& file) {
  constexpr int64_t kRankPooling = 4;
  const std::string_view family = file.string("general.architecture").value_or("");
  const int64_t pooling = file.integer(std::string(family) + ".pooling_type").value_or(0);
  if (pooling == kRankPooling) return Task::rerank;
  return pooling > 0 ? Task::embed : Task::generate;
}

bool is_cross_encoder(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "config_sentence_transformers.json";
  return exists(file) && JsonFields::read(file).string("model_type") == "CrossEncoder";
}

/// The folder's, or for a snapshot in the Hugging Face cache its repository's.
std::string lowercase_model_name(const std::filesystem::path& folder) {
  std::filesystem::path named = std::filesystem::canonical(folder / ".");
  if (named.parent_path().filename() == "snapshots") named = named.parent_path().parent_path();
  return lowercase(named.filename().string());
}

}  // namespace

std::string_view describe(Task task) {
  constexpr std::array kJobs = {"generates text", "embeds text", "reranks documents",
                                "transcribes speech"};
  return kJobs[static_cast<int>(task)];
}

std::string_view task_name(Task task) {
  constexpr std::array kNames = {"generate", "embed", "rerank", "transcribe"};
  return kNames[static_cast<int>(task)];
}

Task task_of(const std::filesystem::path& path) {
  if (is_gguf(path)) return task_of_gguf(GgufFile(path));
  const std::filesystem::path config_json = find_config_json(path);
  const std::filesystem::path folder = config_json.parent_path();
  const JsonFields config = JsonFields::read(config_json);
  const std::string type = config.string("model_type").value_or("");
  if (type == "whisper") return Task::transcribe;
  const auto has_class = [classes = config.strings("architectures")](std::string_view end) {
    return std::ranges::any_of(classes,
                               [&](const std::string& name) { return name.ends_with(end); });
  };
  if (has_class("ForSequenceClassification") || is_cross_encoder(folder)) return Task::rerank;
  // Copies that lack sentence-transformers' files differ from chat models only in name.
  const std::string name = type == "qwen3" ? lowercase_model_name(folder) : "";
  if (name.find("qwen3-reranker") != std::string::npos) return Task::rerank;
  const bool embeds = is_text_encoder(type) || exists(folder / "modules.json") ||
                      has_class("Qwen3Model") || name.find("qwen3-embedding") != std::string::npos;
  return embeds ? Task::embed : Task::generate;
}

}  // namespace tokenmill
