#include "hub/model_name.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <string_view>

#include "base/percent_encoding.h"
#include "base/strings.h"
#include "hub/repository.h"

namespace tokenmill {
namespace {

/// Spelt as in Ollama. A name without a size means the first that is listed.
struct ShortName {
  std::string_view family;
  std::string_view size;
  std::string_view model;
  std::string_view drafter = {};
};

constexpr std::string_view kLlamaDrafter = "bartowski/Llama-3.2-1B-Instruct-GGUF:Q4_K_M";

constexpr auto kShortNames = std::to_array<ShortName>({
    {"gemma3", "4b", "ggml-org/gemma-3-4b-it-GGUF:Q4_K_M"},
    {"gemma3", "12b", "ggml-org/gemma-3-12b-it-GGUF:Q4_K_M"},
    {"gemma4", "e4b", "bartowski/google_gemma-4-E4B-it-GGUF:Q4_K_M"},
    {"gemma4", "e2b", "bartowski/google_gemma-4-E2B-it-GGUF:Q4_K_M"},
    {"gpt-oss", "20b", "ggml-org/gpt-oss-20b-GGUF"},
    {"llama3.1", "8b", "bartowski/Meta-Llama-3.1-8B-Instruct-GGUF:Q4_K_M", kLlamaDrafter},
    {"llama3.2", "3b", "bartowski/Llama-3.2-3B-Instruct-GGUF:Q4_K_M"},
    {"llama3.2", "1b", kLlamaDrafter},
    {"llama3.3", "70b", "bartowski/Llama-3.3-70B-Instruct-GGUF:Q4_K_M", kLlamaDrafter},
    {"mistral", "7b", "bartowski/Mistral-7B-Instruct-v0.3-GGUF:Q4_K_M"},
    {"phi4", "14b", "bartowski/phi-4-GGUF:Q4_K_M"},
    {"qwen2.5-coder", "7b", "bartowski/Qwen2.5-Coder-7B-Instruct-GGUF:Q4_K_M",
     "bartowski/Qwen2.5-Coder-0.5B-Instruct-GGUF:Q4_K_M"},
    {"qwen3", "8b", "Qwen/Qwen3-8B-GGUF:Q4_K_M", "Qwen/Qwen3-0.6B-GGUF"},
    {"qwen3", "4b", "Qwen/Qwen3-4B-GGUF:Q4_K_M", "Qwen/Qwen3-0.6B-GGUF"},
    {"qwen3.5", "4b", "bartowski/Qwen_Qwen3.5-4B-GGUF:Q4_K_M"},
    {"qwen3.5", "2b", "bartowski/Qwen_Qwen3.5-2B-GGUF:Q4_K_M"},
    {"smollm2", "1.7b", "HuggingFaceTB/SmolLM2-1.7B-Instruct-GGUF:Q4_K_M",
     "HuggingFaceTB/SmolLM2-135M-Instruct"},
});

std::optional<HubName> parse_id(const std::string& model) {
  const size_t colon = model.find(':');
  HubName name{model.substr(0, colon), colon != std::string::npos ? model.substr(colon + 1) : ""};
  const std::filesystem::path extension = std::filesystem::path(name.id).extension();
  const bool is_id = std::ranges::count(name.id, '/') == 1 && is_safe_name(name.id) &&
                     url_encode(name.id, "/") == name.id && extension != ".gguf" &&
                     extension != ".json" && extension != ".safetensors";
  return is_id ? std::optional(name) : std::nullopt;
}

std::optional<HubName> parse_short_name(const std::string& model) {
  const size_t colon = std::min(model.find(':'), model.size());
  const std::string family = lowercase(model.substr(0, colon));
  const std::string tag = colon < model.size() ? lowercase(model.substr(colon + 1)) : "latest";
  for (const ShortName& known : kShortNames) {
    if (known.family != family || (tag != known.size && tag != "latest")) continue;
    std::optional<HubName> name = parse_id(std::string(known.model));
    name->drafter = known.drafter;
    return name;
  }
  return std::nullopt;
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (lowercase(text.substr(0, prefix.size())) != prefix) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string take_segment(std::string_view& path) {
  const size_t end = std::min(path.find('/'), path.size());
  const std::string_view segment = path.substr(0, end);
  path.remove_prefix(std::min(end + 1, path.size()));
  return percent_decoded(segment);
}

/// OWNER/NAME, and then perhaps /tree/REVISION, or /blob/REVISION/FILE or the same with resolve.
std::optional<HubName> parse_address_path(std::string_view path) {
  path = path.substr(0, path.find_first_of("?#"));
  std::string id = take_segment(path);
  id += "/" + take_segment(path);
  std::optional<HubName> name = parse_id(id);
  if (!name || path.empty()) return name;
  const std::string page = take_segment(path);
  if (page != "tree" && page != "blob" && page != "resolve") return std::nullopt;
  name->revision = take_segment(path);
  if (path.ends_with(".gguf")) name->choice = percent_decoded(path);
  return name;
}

}  // namespace

std::optional<HubName> parse_hub_name(const std::string& model) {
  std::string_view rest = trimmed(model);
  if (!take_prefix(rest, "https://")) take_prefix(rest, "http://");
  take_prefix(rest, "www.");
  if (take_prefix(rest, "huggingface.co/") || take_prefix(rest, "hf.co/")) {
    return parse_address_path(rest);
  }
  return model.find('/') == std::string::npos ? parse_short_name(model) : parse_id(model);
}

std::vector<std::string> short_model_names() {
  std::vector<std::string> names;
  for (const ShortName& known : kShortNames) {
    if (std::ranges::count(names, known.family) == 0) names.emplace_back(known.family);
    names.push_back(std::string(known.family) + ":" + std::string(known.size));
  }
  return names;
}

}  // namespace tokenmill
