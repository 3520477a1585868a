#include "model/families/family.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "formats/damage.h"

namespace tokenmill {
namespace {

const std::vector<Family>& all_families() {
  static const std::vector<Family> kFamilies = {
      llama_family(),          mistral_family(),       ministral3_family(),     mixtral_family(),
      qwen2_family(),          qwen3_family(),         qwen3_moe_family(),      qwen3_vl_family(),
      qwen3_vl_moe_family(),   qwen3_5_family(),       qwen3_5_moe_family(),    gemma2_family(),
      gemma3_family(),         gemma4_family(),        gemma4_unified_family(), gpt_oss_family(),
      deepseek_v3_family(),    glm4_moe_lite_family(), phi3_family(),           smollm3_family(),
      granite_family(),        granite_moe_family(),   granite4_family(),       nemotron_h_family(),
      nemotron_h_moe_family(), lfm2_family(),          lfm2_moe_family(),       gpt2_family()};
  return kFamilies;
}

[[noreturn]] void fail_unknown_family(std::string_view source, std::string_view name,
                                      const std::vector<std::string_view>& supported) {
  fail("{}: the architecture {} is not supported (supported: {})", source, quoted_name(name),
       fmt::join(supported, ", "));
}

std::string_view gguf_architecture_of(const Family& family, const ModelConfig& config) {
  const auto choose = family.choose_gguf_architecture;
  return choose != nullptr ? choose(config) : family.gguf_architecture;
}

}  // namespace

const Family& find_family(std::string_view source, std::string_view model_type) {
  std::vector<std::string_view> supported;
  for (const Family& family : all_families()) {
    if (std::ranges::count(family.model_types, model_type) != 0) return family;
    if (supported.empty() || supported.back() != family.model_types[0])
      supported.push_back(family.model_types[0]);
  }
  fail_unknown_family(source, model_type, supported);
}

const Family& find_gguf_family(std::string_view source, std::string_view architecture) {
  std::vector<std::string_view> supported;
  for (const Family& family : all_families()) {
    if (family.read_gguf == nullptr) continue;
    if (family.gguf_architecture == architecture) return family;
    supported.push_back(family.gguf_architecture);
  }
  fail_unknown_family(source, architecture, supported);
}

const Family& gguf_family(const ModelConfig& config) {
  return find_gguf_family("", gguf_architecture_of(find_family("", config.architecture), config));
}

std::vector<std::string_view> families_alike_in_gguf(const ModelConfig& config) {
  const std::string_view own = gguf_family(config).gguf_architecture;
  std::vector<std::string_view> names;
  for (const Family& family : all_families()) {
    if (gguf_architecture_of(family, config) == own) names.push_back(family.model_types[0]);
  }
  return names;
}

}  // namespace tokenmill
