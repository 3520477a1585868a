#include "formats/stored_quantization.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/strings.h"
#include "formats/config_rules.h"
#include "formats/damage.h"
#include "formats/json_fields.h"

namespace tokenmill {
namespace {

/// The first of these keys that is present. Tools spell both keys and values in several ways.
std::string lower_case_setting(const JsonFields& fields, std::initializer_list<const char*> keys,
                               std::string_view fallback) {
  const auto* key = std::ranges::find_if(keys, [&](const char* name) { return fields.has(name); });
  return key != keys.end() ? lowercase(*fields.string(*key)) : lowercase(fallback);
}

void require_setting(const JsonFields& fields, std::string_view what, const std::string& value,
                     std::initializer_list<std::string_view> supported) {
  if (std::ranges::find(supported, value) != supported.end()) return;
  fail_unsupported(fields.source(), fmt::format("{} {}", what, quoted_name(value)));
}

int checked_group_inputs(const JsonFields& fields, int64_t size) {
  if (size == -1) return 0;
  if (size % 32 != 0) {
    fail("{}: quantization groups of {} weights are not supported; they must be a multiple of 32",
         fields.source(), size);
  }
  return checked_size(fields.source(), "the quantization group size", size, kMaxIntermediateSize);
}

int checked_code_bits(const JsonFields& fields, std::optional<int64_t> bits) {
  if (!bits) fail("{}: the quantization's number of bits is missing", fields.source());
  if (*bits < 2 || *bits > 8)
    fail_unsupported(fields.source(), fmt::format("{}-bit weights", *bits));
  return static_cast<int>(*bits);
}

void read_scale_block(const JsonFields& fields, std::string_view key,
                      StoredQuantization::Scheme& scheme) {
  const std::vector<int64_t> block = fields.integers(key);
  if (block.size() != 2) fail("{}: {} must be two numbers", fields.source(), key);
  scheme.group_outputs = checked_size(fields.source(), key, block[0], kMaxVocabSize);
  scheme.group_inputs = checked_group_inputs(fields, block[1]);
}

/// One scheme of AWQ or GPTQ: the main one, or a rule that amends it for some modules.
StoredQuantization::Scheme read_packed_scheme(const JsonFields& rule, const JsonFields& main,
                                              ScaledLayout layout) {
  const auto setting = [&](const char* key, const char* older_key) {
    if (rule.has(key)) return rule.integer(key);
    return main.has(key) ? main.integer(key) : main.integer(older_key);
  };
  const int bits = checked_code_bits(main, setting("bits", "w_bit"));
  const bool is_awq = layout == ScaledLayout::awq;
  if (bits != 4 && (is_awq || (bits > 4 && bits != 8))) {
    fail_unsupported(main.source(), fmt::format("{}-bit {}", bits, is_awq ? "AWQ" : "GPTQ"));
  }
  const bool symmetric = main.boolean("sym").value_or(!is_awq);
  return {integer_type(bits, symmetric), bits,
          checked_group_inputs(main, setting("group_size", "q_group_size").value_or(128))};
}

void read_packed_schemes(const JsonFields& settings, StoredQuantization& stored) {
  require_setting(settings, "codes packed into",
                  lower_case_setting(settings, {"pack_dtype"}, "int32"), {"int32"});
  if (const auto adapter = settings.object("adapter"); adapter && !adapter->empty()) {
    fail_unsupported(settings.source(), "an adapter on its quantized weights");
  }
  stored.schemes = {read_packed_scheme(settings, settings, stored.layout)};
  stored.quantizes_head = settings.boolean("lm_head").value_or(false);
  stored.skipped = settings.strings("modules_to_not_convert");
  const auto rules = settings.object("dynamic");
  if (!rules) return;
  for (const auto& [pattern, rule] : rules->object_members()) {
    if (pattern.starts_with("-:")) {
      stored.skipped.push_back(pattern.substr(2));
    } else {
      stored.schemes.push_back(read_packed_scheme(rule, settings, stored.layout));
    }
  }
}

StoredQuantization read_awq_settings(const JsonFields& settings) {
  require_setting(settings, "the AWQ layout",
                  lower_case_setting(settings, {"version", "checkpoint_format", "format"}, "gemm"),
                  {"gemm"});
  if (lower_case_setting(settings, {"backend"}, "") == "llm-awq") {
    fail_unsupported(settings.source(), "the AWQ layout 'llm-awq'");
  }
  StoredQuantization stored{.method = "awq", .layout = ScaledLayout::awq};
  read_packed_schemes(settings, stored);
  return stored;
}

StoredQuantization read_gptq_settings(const JsonFields& settings) {
  const bool is_marlin = settings.boolean("is_marlin_format").value_or(false);
  const std::string format =
      is_marlin ? "marlin" : lower_case_setting(settings, {"checkpoint_format", "format"}, "gptq");
  require_setting(settings, "the GPTQ layout", format, {"gptq", "gptq_v2"});
  StoredQuantization stored{
      .method = "gptq", .layout = format == "gptq" ? ScaledLayout::gptq_v1 : ScaledLayout::gptq_v2};
  read_packed_schemes(settings, stored);
  return stored;
}

StoredQuantization read_fp8_settings(const JsonFields& settings) {
  require_setting(settings, "the FP8 type", lower_case_setting(settings, {"fmt"}, "e4m3"),
                  {"e4m3"});
  // GPTQModel's FP8 has the same tensor names, but divides by the scales.
  if (settings.has("weight_scale_semantics")) {
    fail_unsupported(settings.source(), "FP8 with weight_scale_semantics");
  }
  StoredQuantization stored{
      .method = "fp8", .layout = ScaledLayout::fp8, .schemes = {{DType::fp8, 8, 0}}};
  if (settings.has("weight_block_size")) {
    read_scale_block(settings, "weight_block_size", stored.schemes[0]);
  }
  stored.skipped = settings.strings(settings.has("ignored_layers") ? "ignored_layers"
                                                                   : "modules_to_not_convert");
  return stored;
}

constexpr StoredQuantization::Scheme kNvfp4Scheme = {DType::nvfp4, 4, 16};

/// Patterns in which '*' is any text, as roughly_matches() wants them.
std::vector<std::string> from_globs(const std::vector<std::string>& globs) {
  std::vector<std::string> patterns;
  for (const std::string& glob : globs) {
    std::string& pattern = patterns.emplace_back();
    for (const char c : glob) pattern += c == '*' ? std::string(".*") : std::string(1, c);
  }
  return patterns;
}

StoredQuantization read_mxfp4_settings(const JsonFields& settings) {
  return {.method = "mxfp4",
          .layout = ScaledLayout::mxfp4,
          .schemes = {{DType::mxfp4, 4, 32}},
          .skipped = from_globs(settings.strings("modules_to_not_convert"))};
}

StoredQuantization::Scheme read_modelopt_scheme(const JsonFields& settings) {
  const std::string algorithm = lower_case_setting(settings, {"quant_algo"}, "");
  require_setting(settings, "the ModelOpt algorithm", algorithm,
                  {"nvfp4", "w4a16_nvfp4", "fp8", "fp8_per_channel_per_token"});
  if (algorithm.starts_with("fp8")) return {DType::fp8, 8, 0};
  if (const int64_t size = settings.integer("group_size").value_or(16); size != 16) {
    fail_unsupported(settings.source(), fmt::format("NVFP4 in groups of {}", size));
  }
  return kNvfp4Scheme;
}

std::optional<StoredQuantization> read_modelopt_settings(const JsonFields& file) {
  const JsonFields settings = file.object("quantization").value_or(file);
  if (!settings.has("quant_algo")) return std::nullopt;  // Only the KV cache is quantized.
  StoredQuantization stored{
      .method = "modelopt",
      .layout = ScaledLayout::modelopt,
      .quantizes_head = true,
      .skipped =
          from_globs(settings.strings(settings.has("ignore") ? "ignore" : "exclude_modules"))};
  const auto layers = settings.object("quantized_layers");
  if (!layers || layers->empty()) {
    stored.schemes = {read_modelopt_scheme(settings)};
    return stored;
  }
  stored.quantizes_head = layers->has("lm_head");
  for (const auto& [name, layer] : layers->object_members()) {
    const StoredQuantization::Scheme scheme = read_modelopt_scheme(layer);
    if (std::ranges::count(stored.schemes, scheme) != 0) continue;
    // A mix keeps its large matrices in four bits.
    stored.schemes.insert(scheme == kNvfp4Scheme ? stored.schemes.begin() : stored.schemes.end(),
                          scheme);
  }
  if (stored.schemes.empty()) return std::nullopt;
  return stored;
}

StoredQuantization::Scheme read_compressed_scheme(const JsonFields& weights) {
  const int bits = checked_code_bits(weights, weights.integer("num_bits").value_or(8));
  const std::string kind = lower_case_setting(weights, {"type"}, "int");
  const bool symmetric = weights.boolean("symmetric").value_or(true);
  if (kind == "float" && bits == 4 && symmetric && weights.integer("group_size") == 16) {
    return kNvfp4Scheme;
  }
  if (kind != "int" && (kind != "float" || bits != 8 || !symmetric)) {
    fail_unsupported(weights.source(),
                     fmt::format("{}{}-bit {} weights", symmetric ? "" : "asymmetric ", bits,
                                 quoted_name(kind)));
  }
  StoredQuantization::Scheme scheme{kind == "int" ? integer_type(bits, symmetric) : DType::fp8,
                                    bits, 0};
  const std::string strategy = lower_case_setting(weights, {"strategy"}, "group");
  require_setting(weights, "the quantization strategy", strategy,
                  {"tensor", "channel", "group", "block"});
  if (strategy == "block") read_scale_block(weights, "block_structure", scheme);
  if (strategy == "group") {
    scheme.group_inputs = checked_group_inputs(weights, weights.integer("group_size").value_or(-1));
  }
  return scheme;
}

/// Rotations that are folded into the weights need nothing; the others would have to run.
void refuse_online_transforms(const JsonFields& settings) {
  const auto transforms = settings.object("transform_config");
  const auto groups = transforms ? transforms->object("config_groups") : std::nullopt;
  if (!groups) return;
  for (const auto& [name, group] : groups->object_members()) {
    for (const JsonFields& use : group.objects("apply")) {
      require_setting(settings, "a transform at the location", use.string("location").value_or(""),
                      {"weight_input", "weight_output"});
    }
  }
}

std::optional<StoredQuantization> read_compressed_settings(const JsonFields& settings) {
  if (const auto sparsity = settings.object("sparsity_config")) {
    require_setting(settings, "the sparse format",
                    lower_case_setting(*sparsity, {"format"}, "dense"), {"dense"});
  }
  refuse_online_transforms(settings);
  const auto groups = settings.object("config_groups");
  if (!groups) return std::nullopt;
  StoredQuantization stored{.method = "compressed-tensors",
                            .layout = ScaledLayout::compressed_tensors,
                            .skipped = settings.strings("ignore")};
  const std::string format = lower_case_setting(settings, {"format"}, "dense");
  for (const auto& [name, group] : groups->object_members()) {
    const auto weights = group.object("weights");
    if (!weights) continue;
    require_setting(settings, "the compressed-tensors format",
                    lower_case_setting(group, {"format"}, format),
                    {"pack-quantized", "int-quantized", "float-quantized", "naive-quantized",
                     "nvfp4-pack-quantized", "mixed-precision"});
    stored.schemes.push_back(read_compressed_scheme(*weights));
    for (const std::string& target : group.strings("targets")) {
      stored.quantizes_head |= target == "Linear" || target.find("lm_head") != std::string::npos;
    }
  }
  if (stored.schemes.empty()) return std::nullopt;
  return stored;
}

/// Enough of a regular expression for an estimate: its literal pieces, in order.
bool roughly_matches(std::string_view name, std::string pattern) {
  if (pattern.starts_with("re:")) pattern.erase(0, 3);
  std::erase_if(pattern, [](char c) { return c == '\\' || c == '^' || c == '$'; });
  // Layer 1 is not layer 12.
  if (!pattern.empty() && std::isdigit(static_cast<unsigned char>(pattern.back())) != 0)
    pattern += '.';
  size_t at = 0;
  for (size_t start = 0; start < pattern.size() && at != std::string_view::npos;) {
    const size_t end = std::min(pattern.find(".*", start), pattern.size());
    at = name.find(std::string_view(pattern).substr(start, end - start), at);
    start = end + 2;
  }
  return at != std::string_view::npos;
}

}  // namespace

bool StoredQuantization::covers(std::string_view name) const {
  if (!name.starts_with("model.layers.") && !(quantizes_head && name.starts_with("lm_head")))
    return false;
  if (name.ends_with(".mlp.gate.weight")) return false;  // Quantizers leave routers alone.
  if (layout == ScaledLayout::mxfp4 && name.find(".experts.") == std::string_view::npos)
    return false;
  return std::ranges::none_of(
      skipped, [&](const std::string& pattern) { return roughly_matches(name, pattern); });
}

std::optional<StoredQuantization> read_stored_quantization(const JsonFields& settings,
                                                           std::string_view default_method) {
  if (settings.empty()) return std::nullopt;
  if (settings.has("quant_algo")) default_method = "modelopt";
  const std::string method = lower_case_setting(settings, {"quant_method"}, default_method);
  if (method == "awq") return read_awq_settings(settings);
  if (method == "gptq") return read_gptq_settings(settings);
  if (method == "fp8") return read_fp8_settings(settings);
  if (method == "mxfp4") return read_mxfp4_settings(settings);
  if (method == "modelopt" || method == "modelopt_fp4") return read_modelopt_settings(settings);
  if (method == "compressed-tensors") return read_compressed_settings(settings);
  fail(
      "{}: checkpoints quantized with {} are not supported (supported: awq, gptq, "
      "compressed-tensors, fp8, modelopt, mxfp4); use the unquantized model with --quantization "
      "int8 or int4, or a "
      "GGUF file",
      settings.source(), method.empty() ? "no quant_method" : quoted_name(method));
}

}  // namespace tokenmill
