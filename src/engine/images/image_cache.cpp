#include "engine/images/image_cache.h"

#include "engine/digest.h"

namespace tokenmill {
namespace {

size_t kept_size(const SharedImage& image) {
  constexpr size_t kBookkeeping = 1024;
  return image.rows().size_bytes() + image.layout.text.size() + kBookkeeping;
}

}  // namespace

ImageCache::ImageCache(size_t bytes, std::string_view identity)
    : capacity_(bytes), identity_(chained({}, as_bytes(std::span(identity)))) {}

Digest ImageCache::digest_of(const Digest& file, std::string_view cache_salt) const {
  return chained(chained(identity_, as_bytes(std::span(cache_salt))), as_bytes(std::span(file)));
}

std::shared_ptr<SharedImage> ImageCache::use(Entry& entry) {
  if (entry.place) kept_.splice(kept_.end(), kept_, *entry.place);
  std::shared_ptr<SharedImage> image = entry.image.lock();
  return image && !image->has_failed() ? image : nullptr;
}

std::shared_ptr<SharedImage> ImageCache::find(const Digest& digest) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(digest);
  return found != entries_.end() ? use(found->second) : nullptr;
}

std::shared_ptr<SharedImage> ImageCache::add(std::shared_ptr<SharedImage> image) {
  if (capacity_ == 0) return image;
  const std::lock_guard lock(mutex_);
  if (entries_.size() > next_sweep_) {
    std::erase_if(entries_, [](const auto& item) { return item.second.image.expired(); });
    next_sweep_ = 2 * entries_.size();
  }
  Entry& entry = entries_[image->digest];
  if (std::shared_ptr<SharedImage> earlier = use(entry)) return earlier;
  entry.image = image;
  return image;
}

void ImageCache::keep(const std::shared_ptr<SharedImage>& image) {
  if (kept_size(*image) > capacity_) return;
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[image->digest];
  if (entry.place) return;
  entry = {image, kept_.insert(kept_.end(), image)};
  kept_bytes_ += kept_size(*image);
  while (kept_bytes_ > capacity_) {
    kept_bytes_ -= kept_size(*kept_.front());
    entries_[kept_.front()->digest].place.reset();
    kept_.pop_front();
  }
}

}  // namespace tokenmill
