#include "hub/listed_name.h"

#include <algorithm>
#include <set>

#include "base/strings.h"
#include "hub/gguf_choice.h"
#include "hub/model_name.h"

namespace tokenmill {
namespace {

constexpr size_t kLongestListedName = 4096;

std::optional<std::string> match_spelling(const std::string& wanted,
                                          const std::vector<std::string>& listed) {
  if (std::ranges::count(listed, wanted) > 0) return wanted;
  const std::string plain = lowercase(without_latest_tag(wanted));
  for (const std::string& name : listed) {
    if (lowercase(without_latest_tag(name)) == plain) return name;
  }
  return std::nullopt;
}

/// A GGUF model is listed as OWNER/NAME:FILE.
std::optional<std::string> match_gguf(const HubName& wanted,
                                      const std::vector<std::string>& listed) {
  const std::string prefix = lowercase(wanted.id) + ':';
  std::set<std::string> files;
  for (const std::string& name : listed) {
    if (lowercase(name).starts_with(prefix)) files.insert(name.substr(prefix.size()));
  }
  const std::optional<std::string> file = choose_gguf_model(files, wanted.choice);
  return file ? match_spelling(wanted.id + ':' + *file, listed) : std::nullopt;
}

}  // namespace

std::string without_latest_tag(std::string_view name) {
  constexpr std::string_view kTag = ":latest";
  if (lowercase(name).ends_with(kTag)) name.remove_suffix(kTag.size());
  return std::string(name);
}

std::optional<std::string> match_listed_name(const std::string& wanted,
                                             const std::vector<std::string>& listed) {
  if (wanted.size() > kLongestListedName) return std::nullopt;
  if (auto same = match_spelling(wanted, listed)) return same;
  const std::optional<HubName> name = parse_hub_name(without_latest_tag(wanted));
  if (!name || !(name->revision.empty() || name->revision == "main")) return std::nullopt;
  if (auto folder = match_spelling(name->id, listed); folder && name->choice.empty()) return folder;
  return match_gguf(*name, listed);
}

}  // namespace tokenmill
