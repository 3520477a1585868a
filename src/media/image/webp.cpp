#include "media/image/codec.h"

#ifdef TOKENMILL_WEBP

#include <webp/demux.h>

#include <memory>

namespace tokenmill {
namespace {

WebPData webp_data(std::string_view file) {
  return {reinterpret_cast<const uint8_t*>(file.data()), file.size()};
}

std::string_view webp_chunk(const WebPDemuxer* container, const char* type) {
  WebPChunkIterator found;
  if (WebPDemuxGetChunk(container, type, 1, &found) == 0) return {};
  const std::string_view data(reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size);
  WebPDemuxReleaseChunkIterator(&found);
  return data;
}

StoredImage read_webp_header(std::string_view file) {
  const WebPData data = webp_data(file);
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> container(WebPDemux(&data),
                                                                           WebPDemuxDelete);
  if (!container) fail_damaged_image("WebP", "it is cut short, or its headers are damaged");
  return {.size = {static_cast<int>(WebPDemuxGetI(container.get(), WEBP_FF_CANVAS_WIDTH)),
                   static_cast<int>(WebPDemuxGetI(container.get(), WEBP_FF_CANVAS_HEIGHT))},
          .working_bytes = 13,  // Two canvases, a lossless frame and an alpha plane.
          .exif = webp_chunk(container.get(), "EXIF"),
          .xmp = webp_chunk(container.get(), "XMP ")};
}

/// To this decoder, a still image is an animation of one frame.
void decode_webp(std::string_view file, Image& image) {
  const WebPData data = webp_data(file);
  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  uint8_t* rgba = nullptr;
  int milliseconds = 0;
  if (!decoder || WebPAnimDecoderGetNext(decoder.get(), &rgba, &milliseconds) == 0) {
    fail_damaged_image("WebP", "its pixels are damaged");
  }
  lay_over_white(rgba, image.size.pixels(), image.rgb.data());
}

}  // namespace
}  // namespace tokenmill

#endif

tokenmill::ImageCodec tokenmill::webp_codec() {
  ImageCodec codec{"WebP", "libwebp"};
#ifdef TOKENMILL_WEBP
  codec.read_header = read_webp_header;
  codec.decode = decode_webp;
#endif
  return codec;
}
