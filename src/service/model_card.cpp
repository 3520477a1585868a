#include "service/model_card.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/error.h"
#include "formats/gguf.h"
#include "formats/json_fields.h"
#include "formats/safetensors.h"
#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/weight_files.h"
#include "model/encoder/text_encoder_config.h"
#include "model/families/rope.h"
#include "model/local_models.h"
#include "model/vision/mmproj.h"
#include "model/whisper/config.h"
#include "text/chat_template.h"

namespace tokenmill {
namespace {

std::time_t time_of_writing(const std::filesystem::path& path) {
  return std::chrono::system_clock::to_time_t(
      std::chrono::file_clock::to_sys(last_write_time(path)));
}

std::optional<uint64_t> vision_part_bytes(const ModelCard& card) {
  if (card.is_gguf) {
    const std::vector<std::filesystem::path> files = find_mmproj_files(card.path);
    return files.empty() ? std::nullopt : std::optional<uint64_t>(file_size(files.front()));
  }
  if (!vision_model_type(card.path)) return std::nullopt;
  const double text =
      model_cost(card.path, card.config, Quantization::none, KvType::f16).weight_bytes;
  return card.file_bytes - std::min(card.file_bytes, static_cast<uint64_t>(text));
}

/// That of a folder's largest tensor.
DType stored_float_type(const std::filesystem::path& folder) {
  const SafetensorsFile file(WeightFiles(folder).files().back());
  std::optional<StoredArray> largest;
  for (const std::string& name : file.names()) {
    std::optional<StoredArray> array = file.array(name);
    if (!largest || array->bytes.size() > largest->bytes.size()) largest = std::move(array);
  }
  if (!largest) fail("{} has no tensors", file.path().string());
  return largest->floats().type;
}

void read_decoder_card(const RuntimeOptions& options, ModelCard& card) {
  const ModelOptions& loading = options.loading;
  // config.json may not state the weights' type, or state another.
  card.config = open_weights(card.path, loading)->config();
  card.context = default_context(card.config);
  card.cost = model_cost(card.path, card.config, loading.quantization,
                         kv_type_for(loading.backend.kv_type, card.config, loading.quantization,
                                     loading.backend.device));
  if (card.task != Task::generate) return;
  if (!loading.random_weights) card.vision_bytes = vision_part_bytes(card);
  const auto chat = ChatTemplate::load(card.path, options.chat_template);
  if (!chat) return;
  card.chat_template = chat->source();
  card.calls_tools = chat->syntax().knows_calls;
  card.thinks = !chat->syntax().reasoning_opener.empty() || chat->switches_thinking();
}

}  // namespace

std::string ModelCard::weight_type() const {
  std::string name(config.quantization ? config.quantization->method
                                       : info(config.weight_type).name);
  for (char& letter : name) {
    if (letter >= 'a' && letter <= 'z') letter = static_cast<char>(letter - 'a' + 'A');
  }
  return name;
}

ModelCard read_model_card(const std::filesystem::path& path, const RuntimeOptions& options) {
  ModelCard card{.path = path,
                 .task = task_of(path),
                 .modified = time_of_writing(path),
                 .is_gguf = is_gguf(path)};
  if (!options.loading.random_weights) card.file_bytes = inspect_model("", path).bytes;
  const std::string type =
      card.is_gguf ? ""
                   : JsonFields::read(find_config_json(path)).string("model_type").value_or("");
  if (card.task == Task::transcribe || is_text_encoder(type)) {
    card.config = card.task == Task::transcribe ? read_whisper_config(path).decoder
                                                : read_text_encoder_config(path).layers;
    card.config.architecture = type;
    if (!options.loading.random_weights) card.config.weight_type = stored_float_type(path);
    card.context = card.config.max_positions;
  } else {
    read_decoder_card(options, card);
  }
  if (const std::optional<int> asked = options.engine.max_model_len) {
    card.context = std::min(*asked, card.config.max_positions);
  }
  return card;
}

}  // namespace tokenmill
