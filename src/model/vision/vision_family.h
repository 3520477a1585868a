#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "model/layers/inventory.h"
#include "model/vision/vision_encoder.h"
#include "model/vision/vision_source.h"

namespace tokenmill {

/// What the code that all vision towers share must know of one.
struct VisionShape {
  /// Its frequencies turn the first half of a head's pairs by one axis, and again the second half
  /// by the other.
  ModelConfig blocks;
  bool columns_turn_first = false;
  int patch_size = 0;
  int merge_size = 0;  ///< A square of patches with this side becomes one of the decoder's rows.
  int tile_rows = 0;   ///< The most of those that a tile gives.
  int output_size = 0;
  bool is_bidirectional = false;  ///< As in ImageLayout.
  bool channels_last = false;     ///< In a patch's values.
  /// For each channel, the input that each byte stands for.
  std::array<std::array<float, 256>, Image::kChannels> levels{};

  int patch_values() const { return patch_size * patch_size * Image::kChannels; }
  int merged_patches() const { return merge_size * merge_size; }
};

/// Some consecutive patches of a tile. The patches of each merged square follow each other.
struct Patches {
  struct Place {
    int x;
    int y;
  };

  ImageSize grid;  ///< Of the whole tile's.
  int merge_size;
  int first;
  int count;

  Place operator[](int index) const {
    const int square = (first + index) / (merge_size * merge_size);
    const int within = (first + index) % (merge_size * merge_size);
    const int across = grid.width / merge_size;
    return {square % across * merge_size + within % merge_size,
            square / across * merge_size + within / merge_size};
  }
};

/// One kind of vision part: its image processor, its tensors' names, and what comes before and
/// after its transformer blocks.
class VisionFamily {
 public:
  virtual ~VisionFamily() = default;

  const VisionShape& shape() const { return shape_; }
  const VisionWeights& weights() const { return weights_; }

  /// These three are VisionEncoder's, but the layout lacks what the shape implies.
  virtual std::string_view placeholder() const = 0;
  virtual ImageLayout layout(ImageSize size) const = 0;
  virtual std::vector<Image> tiles(Image image) const = 0;

  /// As FindTensor.
  virtual Tensor tensor(const std::string& name, int64_t rows, int64_t columns) const = 0;

  /// Declares what the next two use.
  virtual void declare(const Scope& scope) = 0;
  /// From the values of some patches to their rows of the residual.
  virtual void embed(Backend& backend, BufferId values, const Patches& patches,
                     std::span<float> residual) const = 0;
  /// From the last residual of `rows` merged squares to the decoder's rows, as Backend::read().
  virtual std::span<const float> connect(Backend& backend, std::span<const float> residual,
                                         int rows) const = 0;

 protected:
  VisionFamily(const std::filesystem::path& path, const ModelConfig& decoder) : weights_(path) {
    shape_.output_size = decoder.hidden_size;
  }

  /// From the processor's settings for rescaling and normalising.
  void read_levels(const JsonFields& processor);
  /// The settings that towers of the SigLIP kind share, under either of their spellings.
  void read_block_sizes(const JsonFields& tower);
  void set_axial_rope(const JsonFields& tower, double usual_theta);

  VisionShape shape_;
  VisionWeights weights_;
};

using MakeVisionFamily = std::unique_ptr<VisionFamily> (*)(const std::filesystem::path& path,
                                                           const VisionSettings& settings,
                                                           const ModelConfig& decoder);

std::unique_ptr<VisionFamily> make_smolvlm_vision(const std::filesystem::path& path,
                                                  const VisionSettings& settings,
                                                  const ModelConfig& decoder);
std::unique_ptr<VisionFamily> make_qwen3_5_vision(const std::filesystem::path& path,
                                                  const VisionSettings& settings,
                                                  const ModelConfig& decoder);
std::unique_ptr<VisionFamily> make_gemma4_vision(const std::filesystem::path& path,
                                                 const VisionSettings& settings,
                                                 const ModelConfig& decoder);
std::unique_ptr<VisionFamily> make_gemma4_unified_vision(const std::filesystem::path& path,
                                                         const VisionSettings& settings,
                                                         const ModelConfig& decoder);

inline constexpr int kMaxPatchSize = 128;
inline constexpr int kMaxMergeSize = 16;

std::string repeated_token(std::string_view token, int count);

/// Adds `weight` times a row of a table of positions, which stays in its file.
void add_table_row(const Tensor& table, int64_t row, float weight, std::span<float> sums);

/// The product of a buffer's first rows and a matrix, as Backend::read() gives it.
std::span<float> read_product(Backend& backend, const LinearInput& input,
                              const LinearOutput& output);

/// Normalises a buffer's first rows, and puts them in another or the same.
void normalise_rows(Backend& backend, const Norm& norm, int width, BufferId input, BufferId output,
                    int rows);

}  // namespace tokenmill
