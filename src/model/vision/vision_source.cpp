#include "model/vision/vision_source.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"
#include "formats/config_rules.h"
#include "formats/damage.h"

namespace tokenmill {
namespace {

/// Newer checkpoints nest the image processor's settings in processor_config.json.
Json read_image_processor(const std::filesystem::path& folder) {
  if (const auto path = folder / "processor_config.json"; exists(path)) {
    const Json all = read_json_file(path);
    if (all.contains("image_processor")) return all["image_processor"];
  }
  const auto path = folder / "preprocessor_config.json";
  if (!exists(path)) fail("{} has no preprocessor_config.json", folder.string());
  return read_json_file(path);
}

}  // namespace

std::optional<std::string> vision_model_type(const std::filesystem::path& folder) {
  const JsonFields model = JsonFields::read(find_config_json(folder));
  return model.has("vision_config") ? model.string("model_type") : std::nullopt;
}

VisionSettings read_vision_settings(const std::filesystem::path& folder,
                                    std::string_view overrides) {
  const JsonFields model = JsonFields::read(find_config_json(folder));
  const std::string processor = overridden_processor(read_image_processor(folder), overrides);
  return {model.string("model_type").value(), model, model.object("vision_config").value(),
          JsonFields::parse(processor, "the image processor"), processor};
}

std::string overridden_processor(Json processor, std::string_view overrides) {
  constexpr std::array<std::string_view, 6> kSettable = {
      "do_image_splitting", "max_pixels", "max_soft_tokens", "min_pixels", "resample", "size"};
  constexpr std::string_view kFlag = "--mm-processor-kwargs";
  const Json given = parse_json(overrides.empty() ? "{}" : overrides, kFlag);
  if (!given.is_object()) fail("{} must be a JSON object", kFlag);
  if (!processor.is_object()) fail("the image processor's settings must be a JSON object");
  // Older files have these, which would outweigh a new size.
  if (given.contains("size")) processor["min_pixels"] = processor["max_pixels"] = nullptr;
  for (const auto& [key, value] : given.items()) {
    if (std::ranges::count(kSettable, key) == 0) {
      fail("{} cannot set {}, only {}", kFlag, quoted_name(key), fmt::join(kSettable, ", "));
    }
    if (value.is_object() && processor[key].is_object()) {
      processor[key].update(value);
    } else {
      processor[key] = value;
    }
  }
  return dump_json(processor);
}

Resampling read_resampling(const JsonFields& processor) {
  if (!processor.boolean("do_resize").value_or(true)) {
    fail_unsupported(processor.source(), "do_resize: false");
  }
  // Pillow's numbers.
  const int64_t filter = processor.integer("resample").value_or(3);
  if (filter == 1) return Resampling::lanczos;
  if (filter == 2) return Resampling::bilinear;
  if (filter == 3) return Resampling::bicubic;
  fail_unsupported(processor.source(), fmt::format("resample: {}", filter));
}

std::string with_part_replaced(std::string text, std::string_view part, std::string_view by) {
  const size_t at = text.find(part);
  if (at != std::string::npos) text.replace(at, part.size(), by);
  return text;
}

std::string VisionWeights::stored_name(std::string name) const {
  if (is_mmproj()) return name;
  for (const auto& [part, stored] : renames_) name = with_part_replaced(name, part, stored);
  // As for the decoder, tools differ in whether they write this prefix.
  return files_.find(name) ? name : "model." + name;
}

std::optional<Tensor> VisionWeights::find(const std::string& name) const {
  return files_.find(stored_name(name));
}

Tensor VisionWeights::get(const std::string& name, int64_t rows, int64_t columns) const {
  return files_.stored(stored_name(name), rows, columns);
}

}  // namespace tokenmill
