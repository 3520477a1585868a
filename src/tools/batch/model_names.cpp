#include "tools/batch/model_names.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"

namespace tokenmill::batch {
namespace {

/// Not gpt-2 or gpt-oss, whose weights are public.
bool is_hosted_by_openai(std::string_view name) {
  constexpr std::array kPrefixes = {
      "gpt-3",    "gpt-4",    "gpt-5", "chatgpt-",        "o1",       "o3", "o4",
      "davinci-", "babbage-", "ft:",   "text-embedding-", "whisper-1"};
  return std::ranges::any_of(kPrefixes, [&](const char* each) { return name.starts_with(each); });
}

/// One may leave out the other's owner or folders.
bool is_same_model(std::string_view one, std::string_view other) {
  const auto as_path = [](std::string_view name) {
    if (name.starts_with("./")) name.remove_prefix(2);
    if (name.ends_with('/')) name.remove_suffix(1);
    return (name.starts_with('/') ? "" : "/") + lowercase(name);
  };
  return as_path(one).ends_with(as_path(other)) || as_path(other).ends_with(as_path(one));
}

}  // namespace

void ModelNames::check(const Entry& entry) {
  if (entry.model.empty()) return;
  const bool ours = is_same_model(entry.model, model_);
  const std::string& name = ours ? model_ : entry.model;
  const bool accepted = accepted_.contains(entry.model);
  constexpr std::string_view kRemedy =
      "--served-model-name lists the names that this model answers to";
  if (!ours && !accepted && !is_hosted_by_openai(name)) {
    fail<UsageError>("line {} is for the model '{:.200}', not '{}'; {}", entry.line, name, model_,
                     kRemedy);
  }
  if (!first_) {
    first_ = {name, entry.line};
    if (!ours) log_warning("{} answers the requests for {:.200}", model_, name);
  }
  if (name == first_->name || accepted) return;
  fail<UsageError>("line {} is for the model '{:.200}', but line {} for '{:.200}'; {}", entry.line,
                   name, first_->line, first_->name, kRemedy);
}

}  // namespace tokenmill::batch
