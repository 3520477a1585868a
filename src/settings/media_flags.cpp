#include "settings/media_flags.h"

#include <algorithm>

#include "base/error.h"
#include "base/json_member.h"

namespace tokenmill {
namespace {

/// Anything else would never match, and the operator would learn so only from failed requests.
std::string checked_host(const std::string& text) {
  // An IPv6 address has several colons.
  if (text.empty() || text.find_first_of("/*@,?# ") != std::string::npos ||
      std::ranges::count(text, ':') == 1 || text.find("]:") != std::string::npos) {
    fail<UsageError>("expected whole host names with no scheme or port, such as cdn.example.com");
  }
  return text;
}

int image_count_of(const std::string& text, int usual) {
  constexpr int kMostImages = 4096;
  const Json limits = parse_json(text, "the value");
  const Json& given = json_member(limits, "image");
  if (limits.is_object() && given.is_null()) return usual;
  const Json& count = given.is_object() ? json_member(given, "count") : given;
  if (!count.is_number_unsigned() || count.get<uint64_t>() > kMostImages) {
    fail<UsageError>(R"(expected {{"image": N}}, with N from 0 to {})", kMostImages);
  }
  return count.get<int>();
}

}  // namespace

void add_media_flags(Flags& flags, MediaOptions& options) {
  const std::string outer = flags.group("Images");
  flags
      .add_custom("allowed-media-domains",
                  "Hosts from which image URLs are fetched (default: none)",
                  [&options](const std::string& text) {
                    options.allowed_domains.push_back(checked_host(text));
                  })
      .list()
      .value("HOST");
  flags.add("media-fetch-timeout", options.fetch_timeout, "Time to fetch all of a request's images")
      .range(0.001, 3600)
      .value("SECONDS");
  flags
      .add_custom("limit-mm-per-prompt", "Most images in a request",
                  [&options](const std::string& text) {
                    options.max_images = image_count_of(text, options.max_images);
                  })
      .value("JSON")
      .default_text = fmt::format(R"({{"image": {}}})", options.max_images);
  flags.add_size("max-image-bytes", options.max_image_bytes, "Largest image file")
      .range(1, 64 << 20);
  flags.add("max-image-pixels", options.max_image_pixels, "Most pixels in an image file")
      .range(1, 1 << 30);
  flags.group(outer);
}

}  // namespace tokenmill
