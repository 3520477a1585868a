#include "model/vision/mmproj.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <set>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "formats/config_rules.h"
#include "formats/damage.h"

namespace tokenmill {
namespace {

struct ProjectorKind {
  std::string_view name;
  std::string_view model_type;
  std::string_view decoder;  ///< How the name of its model's family starts.
};

constexpr std::array<ProjectorKind, 4> kProjectorKinds = {{
    {"idefics3", "idefics3", "llama"},
    {"qwen3vl_merger", "qwen3_5", "qwen3_5"},
    {"gemma4v", "gemma4", "gemma4"},
    {"gemma4uv", "gemma4_unified", "gemma4"},
}};

/// The runs of letters and digits in a file's name, in lower case.
std::set<std::string> words_of_name(const std::filesystem::path& file) {
  std::set<std::string> words;
  std::string word;
  for (const unsigned char letter : file.stem().string() + ' ') {
    if (std::isalnum(letter) != 0) {
      word += static_cast<char>(std::tolower(letter));
    } else if (!word.empty()) {
      words.insert(std::exchange(word, ""));
    }
  }
  return words;
}

std::vector<std::filesystem::path> mmproj_files_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> found;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable)) {
    if (entry.path().extension() == ".gguf" && words_of_name(entry.path()).contains("mmproj")) {
      found.push_back(entry.path());
    }
  }
  return found;
}

const ProjectorKind& projector_kind(const GgufFile& file) {
  const std::string source = file.path().string();
  if (!file.boolean("clip.has_vision_encoder").value_or(false)) {
    fail("{} holds no vision encoder", source);
  }
  const std::string_view name = file.string("clip.vision.projector_type")
                                    .value_or(file.string("clip.projector_type").value_or(""));
  const auto* kind = std::ranges::find(kProjectorKinds, name, &ProjectorKind::name);
  if (kind == kProjectorKinds.end()) fail_unsupported(source, "the projector " + quoted_name(name));
  if (std::ranges::count(file.booleans("clip.vision.is_deepstack_layers"), true) > 0) {
    fail_unsupported(source, "Qwen3-VL's deepstack");
  }
  return *kind;
}

void check_mmproj_fits(const GgufFile& file, const ProjectorKind& kind,
                       const std::filesystem::path& model, const ModelConfig& decoder) {
  const int64_t width = file.integer("clip.vision.projection_dim").value_or(decoder.hidden_size);
  if (decoder.architecture.starts_with(kind.decoder) && width == decoder.hidden_size) return;
  fail("{} does not fit {}: it is for a {} model of width {}, and not a {} model of width {}",
       file.path().filename().string(), model.filename().string(), kind.decoder, width,
       decoder.architecture, decoder.hidden_size);
}

}  // namespace

bool is_supported_projector(const GgufFile& header) {
  try {
    projector_kind(header);
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::vector<std::filesystem::path> find_mmproj_files(const std::filesystem::path& model) {
  const std::filesystem::path folder = absolute(model).parent_path();
  const std::set<std::string> own = words_of_name(model);
  std::vector<std::filesystem::path> found = mmproj_files_in(folder);
  // Repositories give a large model's parts a folder that is named for their type.
  const std::set<std::string> type = words_of_name(folder);
  if (found.empty() && !type.empty() && std::ranges::includes(own, type)) {
    found = mmproj_files_in(folder.parent_path());
  }
  // One folder may hold several models, whose names then tell whose each file is.
  const auto rank = [&](const std::filesystem::path& file) {
    std::set<std::string> words = words_of_name(file);
    const bool is_float = words.erase("f16") + words.erase("bf16") + words.erase("f32") > 0;
    std::erase_if(words, [](const std::string& word) {
      return word == "mmproj" || word == "model" || word == "q8" || word == "0";
    });
    const auto shared =
        std::ranges::count_if(words, [&](auto& word) { return own.contains(word); });
    return std::tuple(std::ssize(words) - shared, -shared, !is_float, file);
  };
  std::ranges::sort(found, {}, rank);
  return found;
}

VisionSettings read_mmproj_settings(const std::filesystem::path& mmproj,
                                    const std::filesystem::path& model, const ModelConfig& decoder,
                                    std::string_view overrides) {
  const GgufFile file(mmproj);
  const ProjectorKind& kind = projector_kind(file);
  check_mmproj_fits(file, kind, model, decoder);
  const auto integer = [&](const std::string& key) {
    const std::optional<int64_t> value = file.integer("clip.vision." + key);
    return value ? Json(*value) : Json();
  };
  Json tower = {
      {"hidden_size", integer("embedding_length")},
      {"intermediate_size", integer("feed_forward_length")},
      {"num_hidden_layers", integer("block_count")},
      {"num_attention_heads", integer("attention.head_count")},
      {"image_size", integer("image_size")},
      {"patch_size", integer("patch_size")},
      {"spatial_merge_size", integer("spatial_merge_size")},
      {"scale_factor", integer("projector.scale_factor")},
      {"layer_norm_eps", file.number("clip.vision.attention.layer_norm_epsilon").value_or(1e-6)}};
  // The files leave out most of the processor's settings. These are the published models'.
  Json processor = {{"image_mean", file.floats("clip.vision.image_mean")},
                    {"image_std", file.floats("clip.vision.image_std")}};
  if (kind.model_type == "idefics3") {
    const int64_t tile = file.integer("clip.vision.image_size").value_or(0) % kMaxPositions;
    processor["max_image_size"]["longest_edge"] = tile;
    processor["size"]["longest_edge"] =
        file.integer("clip.vision.preproc_image_size").value_or(4 * tile);
  } else if (kind.model_type == "qwen3_5") {
    processor["size"] = {
        {"shortest_edge", file.integer("clip.vision.image_min_pixels").value_or(1 << 16)},
        {"longest_edge", file.integer("clip.vision.image_max_pixels").value_or(1 << 24)}};
  }
  const JsonFields fields = JsonFields::parse(dump_json(tower), mmproj.string());
  const std::string text = overridden_processor(std::move(processor), overrides);
  return {std::string(kind.model_type), fields, fields, JsonFields::parse(text, mmproj.string()),
          text};
}

}  // namespace tokenmill
