#include "engine/pooling/pooling_config.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "base/json_member.h"
#include "formats/config_rules.h"
#include "formats/damage.h"
#include "formats/gguf.h"
#include "formats/json_fields.h"
#include "formats/safetensors.h"
#include "model/encoder/text_encoder_config.h"
#include "model/task.h"

namespace tokenmill {
namespace {

namespace fs = std::filesystem;

constexpr const char* kModulesName = "modules.json";
constexpr const char* kSentenceModelName = "config_sentence_transformers.json";
constexpr const char* kSentenceTransformerName = "sentence_bert_config.json";

struct ModeSpelling {
  std::string_view name;
  std::string_view flag;  ///< As older releases save it.
  PoolingMode mode;
};

/// In the order in which flagged modes are joined.
constexpr auto kModeSpellings = std::to_array<ModeSpelling>({
    {"cls", "pooling_mode_cls_token", PoolingMode::cls},
    {"max", "pooling_mode_max_tokens", PoolingMode::max},
    {"mean", "pooling_mode_mean_tokens", PoolingMode::mean},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", PoolingMode::mean_sqrt_length},
    {"weightedmean", "pooling_mode_weightedmean_tokens", PoolingMode::weighted_mean},
    {"lasttoken", "pooling_mode_lasttoken", PoolingMode::last_token},
});

constexpr int64_t kGgufLastPooling = 3;

JsonFields settings_if_there(const fs::path& file) {
  return exists(file) ? JsonFields::read(file) : JsonFields::parse("{}", file.string());
}

/// The class's own name, which stays as its package moves. Empty for one from another library.
std::string class_in(std::string_view library, const std::string& name) {
  return name.starts_with(library) ? name.substr(name.rfind('.') + 1) : "";
}

struct ListedModule {
  std::string type;
  std::string name;
  fs::path folder;
};

std::vector<ListedModule> listed_modules(const fs::path& model) {
  const fs::path file = model / kModulesName;
  if (!exists(file)) return {};
  const Json list = read_json_file(file);
  if (!list.is_array()) fail("{} is damaged: it must hold a list of modules", file.string());
  std::vector<ListedModule> modules;
  for (const Json& entry : list) {
    const std::string type(json_text(entry, "type"));
    const fs::path path = fs::path(json_text(entry, "path")).lexically_normal();
    if (path.is_absolute() || (!path.empty() && *path.begin() == "..")) {
      fail("{} names a path outside the model's folder", file.string());
    }
    modules.push_back({type, class_in("sentence_transformers.", type), model / path});
  }
  return modules;
}

int classifier_labels(const JsonFields& settings) {
  const std::vector<std::string> classes = settings.strings("architectures");
  if (classes.empty() || !classes.front().ends_with("ForSequenceClassification")) return 0;
  const std::optional<JsonFields> names = settings.object("id2label");
  return names ? static_cast<int>(names->string_members().size()) : 2;
}

std::optional<int> token_limit(const JsonFields& settings, std::string_view key) {
  const std::optional<double> limit = settings.number(key);
  // transformers writes 1e30 for no limit.
  if (!limit || *limit > std::numeric_limits<int>::max()) return std::nullopt;
  if (*limit < 1) fail("{}: {} must be at least 1", settings.source(), key);
  return static_cast<int>(*limit);
}

void read_pooling_module(const JsonFields& settings, PoolingConfig& config) {
  for (const std::string& name : settings.strings("pooling_mode")) {
    const auto* known = std::ranges::find(kModeSpellings, name, &ModeSpelling::name);
    if (known == kModeSpellings.end()) {
      fail_unsupported(settings.source(), "the pooling mode " + quoted_name(name));
    }
    config.modes.push_back(known->mode);
  }
  if (!settings.has("pooling_mode")) {
    for (const ModeSpelling& each : kModeSpellings) {
      if (settings.boolean(each.flag).value_or(false)) config.modes.push_back(each.mode);
    }
  }
  if (config.modes.empty()) config.modes = {PoolingMode::mean};
  config.pools_prompt = settings.boolean("include_prompt").value_or(true);
}

ScoreTokens read_score_tokens(const JsonFields& settings) {
  const auto token = [&](std::string_view key) -> std::optional<TokenId> {
    const std::optional<int64_t> id = settings.integer(key);
    if (id && !std::in_range<TokenId>(*id)) fail("{}: {} is no token", settings.source(), key);
    return id;
  };
  const std::optional<TokenId> yes = token("true_token_id");
  if (!yes) fail("{}: true_token_id is missing", settings.source());
  return {*yes, token("false_token_id")};
}

void read_modules(const fs::path& model, PoolingConfig& config) {
  using Kind = HeadModule::Kind;
  const std::string source = (model / kModulesName).string();
  const std::vector<ListedModule> modules = listed_modules(model);
  for (const auto& [type, name, folder] : modules) {
    const bool is_first = &type == &modules.front().type;
    const bool is_pooled = !config.modes.empty();
    if (name == "Transformer" && is_first) {
      if (!equivalent(folder, model)) fail_unsupported(source, "a Transformer in a subfolder");
    } else if (name == "Pooling" && !is_first && !is_pooled) {
      read_pooling_module(JsonFields::read(folder / "config.json"), config);
    } else if (name == "LogitScore" && !is_first && !is_pooled) {
      config.score_tokens = read_score_tokens(JsonFields::read(folder / "config.json"));
    } else if (name == "Dense" && is_pooled) {
      config.modules.push_back({Kind::dense, folder});
    } else if (name == "LayerNorm" && is_pooled) {
      config.modules.push_back({Kind::layer_norm, folder});
    } else if (name == "Normalize" && is_pooled) {
      config.modules.push_back({Kind::normalize, folder});
    } else if (name != "Dropout") {
      fail_unsupported(source,
                       fmt::format("the module {}{}", quoted_name(name.empty() ? type : name),
                                   is_pooled ? "" : " before pooling"));
    }
  }
  if (!config.reranks && !config.modules.empty() && config.modules.back().kind == Kind::normalize) {
    config.modules.pop_back();
    config.normalizes = true;
  }
}

void read_text_settings(const fs::path& model, const JsonFields& whole, PoolingConfig& config) {
  const JsonFields transformer = settings_if_there(model / kSentenceTransformerName);
  config.max_tokens = token_limit(transformer, "max_seq_length");
  if (!config.max_tokens) {
    config.max_tokens =
        token_limit(settings_if_there(model / "tokenizer_config.json"), "model_max_length");
  }
  config.lowercases = transformer.boolean("do_lower_case").value_or(false);
  const std::optional<JsonFields> modalities = transformer.object("modality_config");
  config.renders_messages = modalities && modalities->has("message");
  if (const auto more = transformer.object("processing_kwargs"); more && !more->empty()) {
    fail_unsupported(transformer.source(), "processing_kwargs");
  }

  if (const std::optional<JsonFields> prompts = whole.object("prompts")) {
    for (auto& prompt : prompts->string_members()) config.prompts.insert(std::move(prompt));
  }
  if (const auto found = config.prompts.find(whole.string("default_prompt_name").value_or(""));
      found != config.prompts.end()) {
    config.default_prompt = found->second;
  }
}

/// The newest of the three places that releases have kept it in.
HeadActivation read_score_activation(const JsonFields& whole, const JsonFields& settings) {
  for (const auto& [place, key] : {std::pair{std::optional(whole), "activation_fn"},
                                   {settings.object("sentence_transformers"), "activation_fn"},
                                   {settings, "sbert_ce_default_activation_function"}}) {
    if (place && place->has(key)) return activation_named(place->source(), *place->string(key));
  }
  return HeadActivation::sigmoid;
}

PoolingConfig read_gguf_pooling(const GgufFile& file) {
  const std::string_view family = file.string("general.architecture").value_or("");
  const int64_t type = file.integer(fmt::format("{}.pooling_type", family)).value_or(0);
  if (type != kGgufLastPooling) {
    fail(
        "{}: of GGUF files, only decoders that embed their last token are supported; use the "
        "model's safetensors",
        file.path().string());
  }
  return {.is_decoder = true, .modes = {PoolingMode::last_token}, .normalizes = true};
}

}  // namespace

HeadActivation activation_named(const std::string& source, const std::string& name) {
  constexpr std::array kNames = {"Identity", "Sigmoid", "Tanh", "ReLU", "GELU", "SiLU"};
  const auto* found = std::ranges::find(kNames, class_in("torch.", name));
  if (found == kNames.end()) fail_unsupported(source, "the activation " + quoted_name(name));
  return static_cast<HeadActivation>(found - kNames.begin());
}

PoolingConfig read_pooling_config(const fs::path& model) {
  if (is_gguf(model)) return read_gguf_pooling(GgufFile(model));
  PoolingConfig config{.reranks = task_of(model) == Task::rerank};
  read_modules(model, config);
  const JsonFields settings = JsonFields::read(find_config_json(model));
  const JsonFields whole = settings_if_there(model / kSentenceModelName);
  config.is_decoder = !is_text_encoder(settings.string("model_type").value_or(""));
  config.labels = classifier_labels(settings);
  if (config.is_decoder && (!settings.boolean("is_causal").value_or(true) ||
                            settings.boolean("use_bidirectional_attention").value_or(false))) {
    fail_unsupported(settings.source(), "a decoder whose attention is bidirectional");
  }
  read_text_settings(model, whole, config);
  if (config.reranks) {
    config.score_activation = read_score_activation(whole, settings);
    return config;
  }
  config.dimensions = token_limit(whole, "truncate_dim");
  if (config.modes.empty()) {
    config.modes = {config.is_decoder ? PoolingMode::last_token : PoolingMode::mean};
    config.normalizes = true;
  }
  return config;
}

std::vector<fs::path> pooling_files(const fs::path& model) {
  if (!is_directory(model)) return {};
  std::vector<fs::path> files = {model / kModulesName, model / kSentenceModelName,
                                 model / kSentenceTransformerName};
  for (const ListedModule& module : listed_modules(model)) {
    files.push_back(module.folder / "config.json");
    files.push_back(module.folder / kSafetensorsName);
  }
  std::erase_if(files, [](const fs::path& file) { return !exists(file); });
  return files;
}

}  // namespace tokenmill
