#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>

#include "engine/images/shared_image.h"

namespace tokenmill {

/// Finds the images that open requests show, and keeps the rows of those that were used last.
/// Thread-safe.
class ImageCache {
 public:
  /// With 0 bytes it finds nothing. `identity` names the encoder, for digests that go to disk.
  ImageCache(size_t bytes, std::string_view identity);

  /// What an image goes by, here and in the prefix cache. `file` is the SHA-256 of its bytes.
  Digest digest_of(const Digest& file, std::string_view cache_salt) const;

  /// Null if it has none.
  std::shared_ptr<SharedImage> find(const Digest& digest);

  /// Returns the image, or an equal one that came first.
  std::shared_ptr<SharedImage> add(std::shared_ptr<SharedImage> image);

  /// Holds on to an image that is encoded, at the expense of the least recently used.
  void keep(const std::shared_ptr<SharedImage>& image);

 private:
  using Kept = std::list<std::shared_ptr<SharedImage>>;

  struct Entry {
    std::weak_ptr<SharedImage> image;
    std::optional<Kept::iterator> place;
  };

  std::shared_ptr<SharedImage> use(Entry& entry);

  const size_t capacity_;
  const Digest identity_;
  std::mutex mutex_;
  std::map<Digest, Entry> entries_;
  Kept kept_;  ///< The most recently used is last.
  size_t kept_bytes_ = 0;
  size_t next_sweep_ = 0;  ///< With more entries than this, those of dead images are erased.
};

}  // namespace tokenmill
