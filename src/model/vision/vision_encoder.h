#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "media/image/image.h"
#include "model/load.h"

namespace tokenmill {

/// What an image of some size becomes in a prompt.
struct ImageLayout {
  /// Takes the placeholder's place, and is tokenized with its special tokens. It has the
  /// placeholder `rows` times, and each of those tokens takes the next row.
  std::string text;
  int rows = 0;
  ImageSize grid;  ///< Of the rows, in reading order. 0 x 0 if the image is cut into tiles.
  /// In the decoder, each of the rows sees those after it too.
  bool is_bidirectional = false;
  size_t tile_bytes = 0;      ///< The most that tiles() takes besides the image.
  size_t encoding_bytes = 0;  ///< The most that an ImageEncoding holds, tiles and rows included.
};

/// One image on its way through the encoder. Several may take turns, and any thread may
/// destroy one at any point.
class ImageEncoding {
 public:
  virtual ~ImageEncoding() = default;

  /// Does a few GFLOP of the work on the pool, and says whether all is done.
  virtual bool advance() = 0;

  /// Once all is done: the layout's rows, each as wide as the decoder's residual. They replace
  /// embeddings that have been scaled already. Their bits depend on the image alone.
  virtual std::vector<float> take_rows() = 0;
};

/// A model's image processor and vision tower. Any thread may call the const functions; the others
/// and the encodings belong to the thread that runs the pool.
class VisionEncoder {
 public:
  virtual ~VisionEncoder() = default;

  /// The special token that the chat template writes for an image, such as "<image>".
  virtual std::string_view placeholder() const = 0;

  /// Names its files and settings, for keys that outlive the process. It reads the files once.
  virtual std::string identity() const = 0;

  /// The most rows of a layout that `is_bidirectional`.
  virtual int most_bidirectional_rows() const { return 0; }

  /// A UsageError if the model's processor refuses that shape.
  virtual ImageLayout layout(ImageSize size) const = 0;

  /// Resizes and cuts the image as the model's processor does. Each tile is encoded on its own.
  virtual std::vector<Image> tiles(Image image) const = 0;

  /// The first call loads the weights. The encoder must outlive the result.
  virtual std::unique_ptr<ImageEncoding> encode(std::vector<Image> tiles) = 0;
};

struct Vision {
  std::unique_ptr<VisionEncoder> encoder;
  std::string refusal;  ///< Without an encoder: why the model takes no images, for the user.
};

/// The vision part of a model folder, or the mmproj file beside a GGUF file. It reads settings and
/// checks shapes, but loads no weights, and does not fail: text is served without it. `pool` must
/// outlive it. `processor_settings` is a JSON object that overrides preprocessor_config.json.
Vision open_vision(const std::filesystem::path& model, const ModelConfig& decoder,
                   const ModelOptions& options, ThreadPool& pool,
                   std::string_view processor_settings = "{}");

}  // namespace tokenmill
