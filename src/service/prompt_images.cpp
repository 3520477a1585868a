#include "service/prompt_images.h"

#include <algorithm>
#include <utility>

namespace tokenmill {
namespace {

std::vector<PromptImage::Run> runs_of_token(std::span<const TokenId> tokens, TokenId token) {
  std::vector<PromptImage::Run> runs;
  for (int at = 0; at < std::ssize(tokens); ++at) {
    if (tokens[at] != token) continue;
    if (at == 0 || tokens[at - 1] != token) runs.push_back({at, 0});
    ++runs.back().count;
  }
  return runs;
}

TokenId placeholder_of(const Runtime& runtime) {
  const std::string_view text = runtime.vision().encoder->placeholder();
  const std::vector<TokenId> tokens = runtime.tokenizer().encode(text, {.add_special = false});
  if (tokens.size() != 1) {
    fail<UsageError>("This model takes no images: its tokenizer has no token {}.", text);
  }
  return tokens[0];
}

PlacedImage measure_image(const VisionEncoder& encoder, const ImageInput& input,
                          const MediaOptions& media) {
  return naming_field(input, [&] {
    if (!input.bytes) fail<UsageError>("its URL has not been fetched");
    const ImageHeader header = read_image_header(*input.bytes, image_limits(media));
    return PlacedImage{input, header, encoder.layout(header.size)};
  });
}

}  // namespace

void require_vision(const Runtime& runtime, const ChatInput& chat) {
  if (chat.images.empty() || runtime.vision().encoder) return;
  throw ApiError(400, fmt::format("This model takes no images: {}.", runtime.vision().refusal),
                 {.param = "messages", .code = "model_not_supported"});
}

std::vector<PlacedImage> place_images(const Runtime& runtime, const ChatInput& chat,
                                      std::span<const int> order, const MediaOptions& media,
                                      const EncodeLimits& limits, std::vector<TokenId>& tokens) {
  if (order.size() != chat.images.size()) {
    refuse_field("messages", fmt::format("has {} image parts, but the data of {}", order.size(),
                                         chat.images.size()));
  }
  if (order.empty()) return {};
  const VisionEncoder& encoder = *runtime.vision().encoder;
  const TokenId placeholder = placeholder_of(runtime);
  if (const auto written = std::ranges::count(tokens, placeholder); written != std::ssize(order)) {
    refuse_field("messages",
                 fmt::format("has {} images, but the chat template's prompt has {} of {}",
                             order.size(), written, encoder.placeholder()));
  }

  std::vector<PlacedImage> images;
  std::vector<TokenId> expanded;
  for (const TokenId token : tokens) {
    if (token != placeholder) {
      expanded.push_back(token);
      continue;
    }
    limits.check_cancelled();
    PlacedImage image = measure_image(encoder, chat.images.at(order[images.size()]), media);
    const std::vector<TokenId> own =
        runtime.tokenizer().encode(image.layout.text, {.add_special = false});
    if (expanded.size() + own.size() > limits.tokens) throw TooManyTokens(limits.tokens);
    image.first = static_cast<int>(expanded.size());
    image.length = static_cast<int>(own.size());
    image.runs = runs_of_token(own, placeholder);
    expanded.insert(expanded.end(), own.begin(), own.end());
    images.push_back(std::move(image));
  }
  tokens = std::move(expanded);
  return images;
}

void erase_tokens(int first, int end, std::vector<TokenId>& tokens,
                  std::vector<PlacedImage>& images) {
  const auto is_cut = [first, end](const PlacedImage& image) {
    return image.first < end && image.first + image.length > first;
  };
  for (const PlacedImage& image : images) {
    if (!is_cut(image)) continue;
    first = std::min(first, image.first);
    end = std::max(end, image.first + image.length);
  }
  std::erase_if(images, is_cut);
  for (PlacedImage& image : images) {
    if (image.first >= end) image.first -= end - first;
  }
  tokens.erase(tokens.begin() + first, tokens.begin() + end);
}

}  // namespace tokenmill
