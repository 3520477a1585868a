#include "service/model_catalog.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "model/local_models.h"

namespace tokenmill {
namespace {

constexpr std::chrono::seconds kRefusalLasts(10);

/// A folder changes when a download adds a file to it, such as a shard or a vision projector.
std::filesystem::file_time_type last_change(const std::filesystem::path& path) {
  std::error_code gone;
  const std::filesystem::path folder = is_directory(path, gone) ? path : path.parent_path();
  return std::max(last_write_time(path, gone), last_write_time(folder, gone));
}

}  // namespace

std::shared_ptr<const ModelCatalog::Listing> ModelCatalog::scan() {
  const std::lock_guard one_at_a_time(scanning_);
  const std::shared_ptr<const Listing> before = last();
  auto listing = std::make_shared<Listing>();
  for (const StoredModel& stored : stored_models()) {
    Entry entry{stored.name, stored.name, stored.path, last_change(stored.path)};
    const auto twin = std::ranges::find(*listing, entry.path, &Entry::path);
    if (twin != listing->end()) entry.first_name = twin->name;
    const auto known = std::ranges::find(*before, entry.path, &Entry::path);
    if (known != before->end() && known->changed == entry.changed &&
        (known->card || steady_now() < known->refusal_ends)) {
      entry.card = known->card;
      entry.refusal = known->refusal;
      entry.refusal_ends = known->refusal_ends;
    } else {
      // Other programs share these caches, and keep models of all kinds there.
      try {
        entry.card = std::make_shared<ModelCard>(read_model_card(entry.path, options_));
      } catch (const std::runtime_error& error) {
        entry.refusal = error.what();
        entry.refusal_ends = steady_now() + kRefusalLasts;
        log_line(LogLevel::debug, fmt::format("not listing {}: {}", entry.name, error.what()));
      }
    }
    listing->push_back(std::move(entry));
  }
  const std::lock_guard lock(mutex_);
  return last_ = std::move(listing);
}

std::shared_ptr<const ModelCatalog::Listing> ModelCatalog::last() {
  const std::lock_guard lock(mutex_);
  return last_;
}

}  // namespace tokenmill
