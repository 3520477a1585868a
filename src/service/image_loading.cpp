#include "service/image_loading.h"

#include <memory>
#include <utility>

#include "engine/images/image_cache.h"
#include "service/admission.h"

namespace tokenmill {
namespace {

class ImageLoader {
 public:
  /// The request holds `held` bytes already.
  ImageLoader(const VisionEncoder& encoder, const MediaOptions& media, FairBudget& budget,
              const Call& call, size_t held)
      : encoder_(encoder), media_(media), budget_(budget), call_(call), held_(held) {}

  std::shared_ptr<SharedImage> load(const PlacedImage& placed, const Digest& digest) {
    auto memory = std::make_shared<FairBudget::Claim>(budget_, call_.tenant);
    claim(*memory, placed.header.decoding_bytes + placed.layout.tile_bytes);
    const EncodeLimits limits{.cancelled = &call_.cancelled};
    limits.check_cancelled();
    Image image = naming_field(
        placed.input, [&] { return decode_image(*placed.input.bytes, image_limits(media_)); });
    limits.check_cancelled();
    std::vector<Image> tiles = encoder_.tiles(std::move(image));

    size_t tile_bytes = 0;
    for (const Image& tile : tiles) tile_bytes += tile.rgb.size();
    claim(*memory, tile_bytes);
    held_ += tile_bytes;
    return std::make_shared<SharedImage>(digest, placed.layout, std::move(tiles),
                                         std::move(memory));
  }

 private:
  void claim(FairBudget::Claim& memory, size_t bytes) const {
    if (held_ + bytes > budget_.most()) {
      fail<UsageError>(
          "The request's images would hold {} MiB, and a key may hold {}. Send fewer or smaller "
          "ones.",
          (held_ + bytes) >> 20, budget_.most() >> 20);
    }
    if (!memory.resize(bytes)) throw memory_full();
  }

  const VisionEncoder& encoder_;
  const MediaOptions& media_;
  FairBudget& budget_;
  const Call& call_;
  size_t held_;
};

}  // namespace

size_t held_image_bytes(const Runtime& runtime, std::span<const PlacedImage> images) {
  const size_t row_bytes = sizeof(float) * runtime.model().config().hidden_size;
  size_t bytes = 0;
  for (const PlacedImage& image : images) {
    bytes += image.input.bytes->size() + image.layout.text.size() + image.layout.rows * row_bytes;
  }
  return bytes;
}

std::vector<PromptImage> load_images(Runtime& runtime, std::span<const PlacedImage> images,
                                     std::string_view cache_salt, const MediaOptions& media,
                                     FairBudget& memory, const Call& call) {
  if (images.empty()) return {};
  ImageCache& cache = runtime.engine().images();
  ImageLoader loader(*runtime.vision().encoder, media, memory, call,
                     held_image_bytes(runtime, images));
  std::vector<PromptImage> loaded;
  for (const PlacedImage& placed : images) {
    const Digest digest = cache.digest_of(sha256(*placed.input.bytes), cache_salt);
    PromptImage& shown = loaded.emplace_back(PromptImage{cache.find(digest), placed.runs});
    if (!shown.image) shown.image = cache.add(loader.load(placed, digest));
    for (PromptImage::Run& run : shown.runs) run.first += placed.first;
  }
  return loaded;
}

}  // namespace tokenmill
