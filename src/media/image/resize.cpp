#include "media/image/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>

namespace tokenmill {
namespace {

int filter_radius(Resampling resampling) {
  if (resampling == Resampling::bilinear) return 1;
  return resampling == Resampling::bicubic ? 2 : 3;
}

double normalized_sinc(double x) {
  return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi);
}

double filter_weight(Resampling resampling, double distance) {
  if (distance >= filter_radius(resampling)) return 0;
  if (resampling == Resampling::bilinear) return 1 - distance;
  if (resampling == Resampling::lanczos) {
    return normalized_sinc(distance) * normalized_sinc(distance / 3);
  }
  // Keys' cubic with a = -1/2.
  if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
  return ((-0.5 * distance + 2.5) * distance - 4) * distance + 2;
}

/// Makes each line of a resized axis, a row or a column, from a few neighbouring lines.
class LineFilter {
 public:
  LineFilter(int inputs, int outputs, Resampling resampling) {
    const double scale = static_cast<double>(inputs) / outputs;
    const double stretch = std::max(scale, 1.0);
    const double reach = filter_radius(resampling) * stretch;
    std::vector<double> exact;
    for (int output = 0; output < outputs; ++output) {
      const double centre = scale * (output + 0.5);
      const int first = std::max(static_cast<int>(std::floor(centre - reach + 0.5)), 0);
      const int end = std::min(static_cast<int>(std::floor(centre + reach + 0.5)), inputs);
      taps_.push_back({first, end - first, exact.size()});
      double sum = 0;
      for (int input = first; input < end; ++input) {
        const double distance = std::abs((input - centre + 0.5) * (1 / stretch));
        sum += exact.emplace_back(filter_weight(resampling, distance));
      }
      for (size_t i = taps_.back().weights; i < exact.size(); ++i) exact[i] /= sum;
    }
    // As many fraction bits as leave the largest weight within 16.
    const double largest = std::ranges::max(exact);
    while (shift_ < 22 && std::lround(std::ldexp(largest, shift_ + 1)) <= INT16_MAX) ++shift_;
    for (const double weight : exact) weights_.push_back(std::lround(std::ldexp(weight, shift_)));
  }

  /// Input lines have `length` bytes and follow each other.
  void blend(const uint8_t* lines, size_t length, int output, uint8_t* blended) const {
    constexpr size_t kRun = 768;
    const Taps taps = taps_[output];
    const int shift = shift_;
    std::array<int32_t, kRun> sums;
    for (size_t start = 0; start < length; start += kRun) {
      const size_t count = std::min(kRun, length - start);
      std::fill_n(sums.begin(), count, 1 << (shift - 1));
      for (int tap = 0; tap < taps.count; ++tap) {
        const uint8_t* line = lines + (taps.first + tap) * length + start;
        const int16_t weight = weights_[taps.weights + tap];
        for (size_t i = 0; i < count; ++i) sums[i] += static_cast<int16_t>(line[i]) * weight;
      }
      for (size_t i = 0; i < count; ++i) {
        blended[start + i] = std::clamp<int16_t>(static_cast<int16_t>(sums[i] >> shift), 0, 255);
      }
    }
  }

 private:
  struct Taps {
    int first;
    int count;
    size_t weights;  ///< Where they start.
  };

  std::vector<Taps> taps_;
  std::vector<int16_t> weights_;
  int shift_ = 0;
};

/// The rows that are resized across together, each column of them being one line.
constexpr int kBandRows = 64;

Image resize_across(const Image& image, int width, Resampling resampling) {
  constexpr size_t kPixel = Image::kChannels;
  const LineFilter filter(image.size.width, width, resampling);
  Image resized({width, image.size.height});
  std::vector<uint8_t> columns(image.row_bytes() * std::min(kBandRows, image.size.height));
  std::array<uint8_t, kBandRows * kPixel> column;
  for (int top = 0; top < image.size.height; top += kBandRows) {
    const int rows = std::min(kBandRows, image.size.height - top);
    const size_t from_stride = image.row_bytes();
    const size_t to_stride = resized.row_bytes();
    uint8_t* next = columns.data();
    for (int x = 0; x < image.size.width; ++x) {
      const uint8_t* from = image.at(x, top);
      for (int y = 0; y < rows; ++y, next += kPixel)
        std::memcpy(next, from + y * from_stride, kPixel);
    }
    for (int x = 0; x < width; ++x) {
      filter.blend(columns.data(), rows * kPixel, x, column.data());
      uint8_t* to = resized.at(x, top);
      for (int y = 0; y < rows; ++y) std::memcpy(to + y * to_stride, &column[y * kPixel], kPixel);
    }
  }
  return resized;
}

Image resize_down(const Image& image, int height, Resampling resampling) {
  const LineFilter filter(image.size.height, height, resampling);
  Image resized({image.size.width, height});
  for (int y = 0; y < height; ++y) {
    filter.blend(image.rgb.data(), image.row_bytes(), y, resized.at(0, y));
  }
  return resized;
}

}  // namespace

Image resize(const Image& image, ImageSize size, Resampling resampling) {
  if (size == image.size) return image;
  if (size.width == image.size.width) return resize_down(image, size.height, resampling);
  Image across = resize_across(image, size.width, resampling);
  if (size.height == image.size.height) return across;
  return resize_down(across, size.height, resampling);
}

size_t resize_bytes(ImageSize from, ImageSize to) {
  const ImageSize across = {to.width, from.height};
  const ImageSize band = {from.width, kBandRows};
  return (across.pixels() + band.pixels() + to.pixels()) * Image::kChannels;
}

Image crop(const Image& image, int left, int top, ImageSize size) {
  Image part(size);
  for (int y = 0; y < size.height; ++y) {
    std::memcpy(part.at(0, y), image.at(left, top + y), part.row_bytes());
  }
  return part;
}

}  // namespace tokenmill
