#include "hub/gguf_choice.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <ranges>
#include <tuple>

#include "base/error.h"
#include "formats/gguf.h"

namespace tokenmill {
namespace {

constexpr std::string_view kDefaultGgufType = "Q4_K_M";

/// Files that accompany a model: draft heads, importance matrices and vision projectors.
constexpr auto kCompanionWords =
    std::to_array<std::string_view>({"mtp", "eagle3", "dflash", "dspark", "imatrix", "mmproj"});

/// In lower case and without the ending, with a slash before and after each word.
std::string name_as_words(std::string_view name) {
  if (name.ends_with(".gguf")) {
    const bool is_split = gguf_part_names(std::string(name)).size() > 1;
    name = name.substr(0, name.rfind(is_split ? "-00001-of-" : ".gguf"));
  }
  std::string words = "/";
  for (const unsigned char c : name) {
    words += std::isalnum(c) != 0 ? static_cast<char>(std::tolower(c)) : '/';
  }
  return words + '/';
}

bool has_word(const std::string& words, std::string_view word) {
  return words.find("/" + std::string(word) + "/") != std::string::npos;
}

bool is_companion(const std::string& file) {
  const std::string words = name_as_words(file.substr(file.rfind('/') + 1));
  const auto leads = [&](std::string_view word) {
    return words.starts_with("/" + std::string(word) + "/");
  };
  return words.find("mmproj") != std::string::npos || std::ranges::any_of(kCompanionWords, leads);
}

/// Further into a name, such a word may also describe a model: NAME-MTP-Q8_0.gguf.
bool may_be_companion(const std::string& file) {
  const std::string words = name_as_words(file);
  return std::ranges::any_of(kCompanionWords,
                             [&](std::string_view word) { return has_word(words, word); });
}

std::vector<std::string> likeliest_models(const std::vector<std::string>& models) {
  std::vector<std::string> certain = models;
  std::erase_if(certain, may_be_companion);
  return certain.empty() ? models : certain;
}

/// How many words of a name are also in `model`'s, but for those of types.
int shared_words(const std::string& words, const std::string& model) {
  int count = 0;
  for (const auto part : std::views::split(words, '/')) {
    const std::string word(part.begin(), part.end());
    const bool is_type =
        word == "q8" || word == "0" || word == "f16" || word == "bf16" || word == "f32";
    if (!word.empty() && !is_type && model.find('/' + word + '/') != std::string::npos) ++count;
  }
  return count;
}

std::string choose_companion(const std::set<std::string>& files, const std::string& model,
                             bool (*is_wanted)(const std::string& words),
                             std::array<std::string_view, 2> best_types) {
  const std::filesystem::path folder = std::filesystem::path(model).parent_path();
  const std::string model_words = name_as_words(model);
  std::string chosen;
  std::tuple<bool, int, bool, bool> best;
  for (const std::filesystem::path file : files) {
    const std::string words = name_as_words(file.filename().string());
    const bool is_beside = file.parent_path() == folder;
    if (file.extension() != ".gguf" || !is_wanted(words)) continue;
    if (!is_beside && file.parent_path() != folder.parent_path()) continue;
    const std::tuple merit(is_beside, shared_words(words, model_words),
                           has_word(words, best_types[0]), has_word(words, best_types[1]));
    if (!chosen.empty() && merit <= best) continue;
    chosen = file;
    best = merit;
  }
  return chosen;
}

}  // namespace

std::vector<std::string> gguf_models(const std::set<std::string>& files) {
  std::vector<std::string> models;
  for (const std::string& file : files) {
    if (file.ends_with(".gguf") && file == gguf_part_names(file)[0] && !is_companion(file)) {
      models.push_back(file);
    }
  }
  return models;
}

std::optional<std::string> choose_gguf_model(const std::set<std::string>& files,
                                             const std::string& choice) {
  if (choice.ends_with(".gguf"))
    return files.contains(choice) ? std::optional(choice) : std::nullopt;
  const std::vector<std::string> models = gguf_models(files);
  // Whole words, since F16 must not choose BF16.
  const std::string ending = name_as_words(choice.empty() ? kDefaultGgufType : choice);
  std::vector<std::string> matches = models;
  std::erase_if(matches, [&](const auto& file) { return !name_as_words(file).ends_with(ending); });
  matches = likeliest_models(matches.empty() && choice.empty() ? models : matches);
  return matches.size() == 1 ? std::optional(matches[0]) : std::nullopt;
}

std::string choose_cached_gguf(const HubName& name, const std::set<std::string>& files) {
  if (const auto file = choose_gguf_model(files, name.choice)) return *file;
  const std::vector<std::string> models = gguf_models(files);
  fail<UsageError>("{}{}{} is not one model in the cache, which has of that repository: {}",
                   name.id, name.choice.empty() ? "" : ":", name.choice,
                   models.empty() ? "no GGUF model" : fmt::to_string(fmt::join(models, ", ")));
}

std::string choose_projector(const std::set<std::string>& files, const std::string& model) {
  const auto is_projector = [](const std::string& words) { return has_word(words, "mmproj"); };
  return choose_companion(files, model, is_projector, {"f16", "bf16"});
}

std::string choose_mtp_file(const std::set<std::string>& files, const std::string& model) {
  const auto is_mtp = [](const std::string& words) { return words.starts_with("/mtp/"); };
  return choose_companion(files, model, is_mtp, {"q8/0", "q4/0"});
}

}  // namespace tokenmill
