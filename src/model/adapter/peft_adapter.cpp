#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json_member.h"
#include "formats/damage.h"
#include "formats/json_fields.h"
#include "formats/safetensors.h"
#include "model/adapter/adapter_file.h"
#include "text/bpe/pattern.h"

namespace tokenmill {
namespace {

constexpr std::string_view kPeftWeightsName = "adapter_model.safetensors";

/// Those of LoraConfig's settings that make an adapter more than terms of low rank.
constexpr auto kRefusedPeftSettings = std::to_array<std::pair<const char*, const char*>>({
    {"use_dora", "DoRA"},
    {"use_qalora", "QA-LoRA"},
    {"use_bdlora", "block-diagonal LoRA"},
    {"arrow_config", "routing between adapters"},
    {"kasa_config", "KaSA"},
    {"alora_invocation_tokens", "activated LoRA"},
    {"modules_to_save", "replacing whole modules"},
    {"trainable_token_indices", "replacing rows of the embeddings"},
    {"layer_replication", "repeating layers"},
    {"target_parameters", "adapting experts or other bare parameters"},
    {"lora_bias", "a bias in an adapter"},
});

/// The others take their start out of the base's weights, so the adapter is for what that left.
constexpr auto kPlainPeftStarts =
    std::to_array<std::string_view>({"gaussian", "eva", "orthogonal", "mica", "nora"});

/// `r` with `rank_pattern`, or `lora_alpha` with `alpha_pattern`.
class PerModule {
 public:
  PerModule(const JsonFields& settings, const Json& all, const char* key, const char* patterns_key)
      : usual_(settings.number(key).value_or(kPeftDefault)) {
    const std::optional<JsonFields> patterns = settings.object(patterns_key);
    if (!patterns) return;
    for (const auto& item : json_member(all, patterns_key).items()) {
      patterns_.emplace_back(bpe::Pattern::regex(R"(^(.*\.)?()" + item.key() + ")$"),
                             patterns->number(item.key()).value_or(usual_));
    }
  }

  /// By the first pattern that matches the end of its name.
  double of(std::string_view module) const {
    for (const auto& [pattern, value] : patterns_) {
      bool matches = false;
      pattern.for_each_match(module, [&](ByteRange /*range*/) { matches = true; });
      if (matches) return value;
    }
    return usual_;
  }

 private:
  static constexpr double kPeftDefault = 8;

  double usual_;
  std::vector<std::pair<bpe::Pattern, double>> patterns_;
};

std::filesystem::path peft_config_in(const std::filesystem::path& folder) {
  std::filesystem::path path = folder / kAdapterConfigName;
  if (!exists(path)) fail("{} is no adapter: it has no {}", folder.string(), kAdapterConfigName);
  return path;
}

bool remove_ending(std::string_view& name, std::string_view ending) {
  if (!name.ends_with(ending)) return false;
  name.remove_suffix(ending.size());
  return true;
}

void add_peft_tensor(AdapterFile& adapter, Tensor tensor) {
  const std::string stored_name = tensor.name;
  std::string_view name = stored_name;
  constexpr std::string_view kWrapper = "base_model.model.";
  if (name.starts_with(kWrapper)) name.remove_prefix(kWrapper.size());
  const bool is_weight = remove_ending(name, ".weight");
  // Trainers that save a state_dict themselves leave the adapter's name in.
  remove_ending(name, ".default");
  const auto base_name = [&] { return std::string(name) + ".weight"; };
  Tensor* place = nullptr;
  if (remove_ending(name, is_weight ? ".lora_A" : ".lora_embedding_A")) {
    place = &adapter.modules[base_name()].a;
  } else if (remove_ending(name, is_weight ? ".lora_B" : ".lora_embedding_B")) {
    place = &adapter.modules[base_name()].b;
  } else if (is_weight) {
    remove_ending(name, ".base_layer");
    place = &adapter.whole[base_name()];
  } else {
    refuse_in_adapter(adapter.source, "the extra tensor " + quoted_name(stored_name));
  }
  if (place->rows > 0) fail("{} has {} under two names", adapter.source, quoted_name(stored_name));
  *place = std::move(tensor);
}

}  // namespace

void check_peft_adapter(const std::filesystem::path& folder) {
  const std::filesystem::path path = peft_config_in(folder);
  const JsonFields settings = JsonFields::read(path);
  const std::string& source = settings.source();
  if (const std::string type = settings.string("peft_type").value_or("LORA"); type != "LORA") {
    refuse_in_adapter(source, "the peft_type " + quoted_name(type));
  }
  if (const auto task = settings.string("task_type"); task && task != "CAUSAL_LM") {
    refuse_in_adapter(source, "the task_type " + quoted_name(*task));
  }
  const Json all = read_json_file(path);
  for (const auto& [key, meaning] : kRefusedPeftSettings) {
    const Json& value = json_member(all, key);
    if (value.empty() || (value.is_boolean() && !value.get<bool>())) continue;
    fail("{}: {} ({}) is not supported; merge the adapter with PEFT's merge_and_unload()", source,
         key, meaning);
  }
  const std::string_view start = json_text(all, "init_lora_weights");
  if (!start.empty() && std::ranges::count(kPlainPeftStarts, start) == 0) {
    fail(
        "{}: init_lora_weights {} changes the base's weights too, which is not supported; save the "
        "adapter with PEFT's path_initial_model_for_weight_conversion, or merge it",
        source, quoted_name(start));
  }
}

AdapterFile read_peft_adapter(const std::filesystem::path& folder) {
  check_peft_adapter(folder);
  if (!exists(folder / kPeftWeightsName)) {
    fail("{} has no {}; PyTorch .bin files are not supported", folder.string(), kPeftWeightsName);
  }
  const JsonFields settings = JsonFields::read(peft_config_in(folder));
  const auto file = std::make_shared<const SafetensorsFile>(folder / kPeftWeightsName);
  AdapterFile adapter{.source = file->path().string(),
                      .trained_on = settings.string("base_model_name_or_path").value_or(""),
                      .mapping = file};
  for (const std::string& name : file->names()) add_peft_tensor(adapter, *file->tensor(name));

  // fan_in_fan_out says how the base is stored; the factors lie the same way with it or without.
  const Json all = read_json_file(peft_config_in(folder));
  const PerModule ranks(settings, all, "r", "rank_pattern");
  const PerModule alphas(settings, all, "lora_alpha", "alpha_pattern");
  const bool is_stabilized = settings.boolean("use_rslora").value_or(false);
  for (auto& [name, factors] : adapter.modules) {
    const std::string_view module = std::string_view(name).substr(0, name.rfind('.'));
    const double rank = ranks.of(module);
    if (factors.a.rows > 0 && static_cast<double>(factors.a.rows) != rank) {
      fail("{}: tensor {} has rank {}, but {} gives it {}", adapter.source,
           quoted_name(factors.a.name), factors.a.rows, kAdapterConfigName, rank);
    }
    factors.scale = alphas.of(module) / (is_stabilized ? std::sqrt(rank) : rank);
  }
  return adapter;
}

}  // namespace tokenmill
