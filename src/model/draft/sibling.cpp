#include "model/draft/sibling.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <tuple>

#include "base/strings.h"
#include "hub/resolve.h"
#include "model/cost.h"

namespace tokenmill {
namespace {

/// A family is known by its architecture and vocabulary, which fine-tunes and GGUF files keep.
struct KnownSibling {
  std::string_view architecture;  ///< Or the start of it, as for the same with experts.
  int vocab_size;                 ///< Give or take some padding.
  std::string_view name;          ///< How the names of its folders, files and repositories start.
  double parameters;
};

constexpr auto kKnownSiblings = std::to_array<KnownSibling>({
    {"llama", 49152, "smollm2-135m", 135e6},
    {"llama", 128256, "llama-3.2-1b", 1.24e9},
    {"qwen2", 151936, "qwen2.5-0.5b", 0.49e9},
    {"qwen2", 151936, "qwen2.5-coder-0.5b", 0.49e9},
    {"qwen3", 151936, "qwen3-0.6b", 0.6e9},
    {"qwen3_5", 248320, "qwen3.5-0.8b", 0.8e9},
    {"gemma3", 262144, "gemma-3-1b", 1e9},
    {"gemma3", 262144, "gemma-3-270m", 0.27e9},
    {"granite", 100352, "granite-4.0-350m", 0.35e9},
});

bool suits(const KnownSibling& sibling, const ModelConfig& config) {
  constexpr int kMostPadding = 512;
  // A larger one costs more than its drafts save.
  constexpr double kLeastSizeRatio = 6;
  return config.architecture.starts_with(sibling.architecture) &&
         std::abs(config.vocab_size - sibling.vocab_size) <= kMostPadding &&
         model_cost(config, Quantization::none, KvType::f16).active_parameters >=
             kLeastSizeRatio * sibling.parameters;
}

struct FoundSibling {
  std::string name;  ///< In lower case.
  std::filesystem::path path;
};

std::vector<FoundSibling> copies_of(std::string_view name, const std::filesystem::path& model) {
  std::vector<FoundSibling> found;
  std::error_code error;
  std::filesystem::path own = std::filesystem::absolute(model).lexically_normal();
  if (!own.has_filename()) own = own.parent_path();
  for (const auto& entry : std::filesystem::directory_iterator(own.parent_path(), error)) {
    const std::string lower = lowercase(entry.path().filename().string());
    if (lower.starts_with(name) &&
        (lower.ends_with(".gguf") || exists(entry.path() / "config.json", error))) {
      found.push_back({lower, entry.path()});
    }
  }
  for (const std::string& id : cached_model_ids()) {
    const std::string lower = lowercase(id.substr(id.find('/') + 1));
    if (!lower.starts_with(name)) continue;
    for (std::filesystem::path& path : cached_model_paths(id))
      found.push_back({lower, std::move(path)});
  }
  return found;
}

}  // namespace

std::vector<std::filesystem::path> find_siblings(const std::filesystem::path& model,
                                                 const ModelConfig& config, bool chats) {
  const auto order = [chats](const FoundSibling& copy) {
    const auto has = [&](const char* word) { return copy.name.find(word) != std::string::npos; };
    const int chattiness = has("instruct") || has("-it") ? 2 : has("base") || has("-pt") ? 0 : 1;
    // A longer name is likelier to be a fine-tune's.
    return std::tuple(chats ? -chattiness : chattiness, copy.name.size(), copy.path);
  };
  std::vector<std::filesystem::path> paths;
  for (const KnownSibling& sibling : kKnownSiblings) {
    if (!suits(sibling, config)) continue;
    std::vector<FoundSibling> copies = copies_of(sibling.name, model);
    std::ranges::sort(copies, {}, order);
    for (FoundSibling& copy : copies) paths.push_back(std::move(copy.path));
  }
  return paths;
}

}  // namespace tokenmill
