// The stages of an image, for comparisons with other implementations:
//
//   dump_image decode
//   dump_image resize WIDTH HEIGHT bilinear|bicubic|lanczos
//   dump_image tiles|encode MODEL [THREADS [reference|cpu|int8|int4 [PROCESSOR_SETTINGS]]]
//
// Each line of standard input names an image file, and gets a line of JSON: an "error", or a
// description and the size of the "bytes" that follow it. Those are RGB pixels, or for `encode`
// the decoder's fp32 rows. The images are encoded side by side, taking turns.

#include <iostream>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "formats/damage.h"
#include "media/image/resize.h"
#include "model/checkpoint/checkpoint.h"
#include "model/vision/vision_encoder.h"

namespace tokenmill {
namespace {

using Arguments = std::vector<std::string>;

struct Dump {
  Json description;
  std::string bytes;
  std::unique_ptr<ImageEncoding> encoding;

  void add(const Image& image) {
    description["sizes"].push_back({image.size.width, image.size.height});
    bytes += as_text(std::as_bytes(std::span(image.rgb)));
  }
};

Image resized_as_asked(const Image& image, const Arguments& arguments) {
  Resampling resampling = Resampling::lanczos;
  if (arguments.at(3) == "bilinear") resampling = Resampling::bilinear;
  if (arguments.at(3) == "bicubic") resampling = Resampling::bicubic;
  return resize(image, {std::stoi(arguments[1]), std::stoi(arguments[2])}, resampling);
}

std::unique_ptr<VisionEncoder> open_as_asked(const Arguments& arguments, ThreadPool& pool) {
  ModelOptions options;
  if (arguments[3] == "reference") options.backend.device = Device::reference;
  if (arguments[3] == "int8") options.quantization = Quantization::int8;
  if (arguments[3] == "int4") options.quantization = Quantization::int4;
  Vision vision =
      open_vision(arguments[1], read_model_config(arguments[1]), options, pool, arguments[4]);
  if (!vision.encoder) fail("{}", vision.refusal);
  return std::move(vision.encoder);
}

Dump start_dump(const std::string& file, const Arguments& arguments, VisionEncoder* encoder) try {
  const ImageSize size = read_image_header(file).size;
  Dump dump{{{"header", {size.width, size.height}}}};
  if (encoder == nullptr) {
    const Image image = decode_image(file);
    dump.add(arguments[0] == "resize" ? resized_as_asked(image, arguments) : image);
    return dump;
  }
  const ImageLayout layout = encoder->layout(size);
  dump.description.update({{"text", layout.text},
                           {"rows", layout.rows},
                           {"grid", {layout.grid.width, layout.grid.height}},
                           {"bidirectional", layout.is_bidirectional},
                           {"pieces", 0}});
  std::vector<Image> tiles = encoder->tiles(decode_image(file));
  if (arguments[0] == "encode") {
    dump.encoding = encoder->encode(std::move(tiles));
  } else {
    for (const Image& tile : tiles) dump.add(tile);
  }
  return dump;
} catch (const UsageError& error) {
  return {{{"error", error.what()}}};
}

void encode_in_turns(std::vector<Dump>& dumps) {
  for (bool is_busy = true; std::exchange(is_busy, false);) {
    for (Dump& dump : dumps) {
      if (!dump.encoding) continue;
      is_busy = true;
      dump.description["pieces"] = dump.description["pieces"].get<int>() + 1;
      if (!dump.encoding->advance()) continue;
      const std::vector<float> rows = std::exchange(dump.encoding, nullptr)->take_rows();
      dump.bytes = as_text(std::as_bytes(std::span(rows)));
    }
  }
}

}  // namespace
}  // namespace tokenmill

int main(int count, char** words) try {
  using namespace tokenmill;
  Arguments arguments(words + 1, words + count);
  const Arguments usual = {"decode", "", "1", "cpu", "{}"};
  while (arguments.size() < usual.size()) arguments.push_back(usual[arguments.size()]);
  const bool has_model = arguments[0] == "tiles" || arguments[0] == "encode";
  ThreadPool pool(has_model ? std::stoi(arguments[2]) : 1);
  const auto encoder = has_model ? open_as_asked(arguments, pool) : nullptr;
  std::vector<Dump> dumps;
  for (std::string path; std::getline(std::cin, path);) {
    dumps.push_back(start_dump(read_file(path, size_t{1} << 30), arguments, encoder.get()));
  }
  encode_in_turns(dumps);
  for (Dump& dump : dumps) {
    dump.description["bytes"] = dump.bytes.size();
    std::cout << dump_json(dump.description) << '\n' << dump.bytes;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
