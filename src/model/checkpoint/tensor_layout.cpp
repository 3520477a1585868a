#include "model/checkpoint/tensor_layout.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "base/error.h"
#include "formats/damage.h"
#include "formats/tensor_views.h"
#include "model/network.h"

namespace tokenmill {
namespace {

constexpr std::string_view kQueryModule = "self_attn.q_proj";

/// A declared tensor's name, taken apart.
struct TensorName {
  int layer = -1;
  int expert = -1;
  std::string module;  ///< The one that rules name.
  std::string_view suffix;
  bool is_gate = false;  ///< The second half of each head of a gated query's module.

  TensorName(std::string_view name, const ModelConfig& config) {
    if (name.starts_with("model.")) name.remove_prefix(6);
    layer = take_number(name, "layers.");
    expert = take_number(name, "mlp.experts.");
    for (const std::string_view ending : {".weight", ".bias"}) {
      if (name.ends_with(ending)) suffix = ending;
    }
    name.remove_suffix(suffix.size());
    is_gate = config.attention_gate && name == "self_attn.gate_proj";
    module = expert >= 0 ? "mlp.experts.*." : "";
    module += is_gate ? kQueryModule : name;
  }

  bool is_bias() const { return suffix == ".bias"; }

 private:
  /// Removes "PREFIX12." and returns 12, or -1 if the name starts otherwise.
  static int take_number(std::string_view& name, std::string_view prefix) {
    if (!name.starts_with(prefix)) return -1;
    const char* last = name.data() + name.size();
    int number = -1;
    const char* end = std::from_chars(name.data() + prefix.size(), last, number).ptr;
    if (number < 0 || end == last) return -1;
    name = {end + 1, last};
    return number;
  }
};

bool holds(const TensorRule& rule, std::string_view module) {
  return std::ranges::find(rule.parts, module) != rule.parts.end();
}

bool stacks_experts(const TensorRule& rule, const TensorName& name) {
  return name.expert >= 0 && rule.stored.find('*') == std::string_view::npos;
}

std::vector<TensorRule> rules_for(const TensorLayout& layout, const std::string& module) {
  std::vector<TensorRule> found;
  for (const TensorRule& rule : layout.rules) {
    if (holds(rule, module)) found.push_back(rule);
  }
  if (found.empty()) found.push_back({module, {module}});
  return found;
}

std::vector<std::string> spellings(const TensorLayout& layout, const TensorRule& rule,
                                   const TensorName& name) {
  std::string module(rule.stored);
  if (name.layer >= 0) module = fmt::format("{}{}.{}", layout.layer_prefix, name.layer, module);
  std::vector<std::string> names;
  for (const std::string_view prefix : layout.model_prefixes) {
    names.push_back(fmt::format("{}{}{}", prefix, module, name.suffix));
    // To transformers, stacked experts are parameters and not modules.
    if (!stacks_experts(rule, name)) continue;
    names.push_back(fmt::format("{}{}{}", prefix, module, name.is_bias() ? "_bias" : ""));
  }
  return names;
}

/// `name` with the expert's number in place of its '*', if it has one.
std::string with_expert_number(std::string name, int expert) {
  const size_t star = name.find('*');
  return star == std::string::npos ? name : name.replace(star, 1, std::to_string(expert));
}

/// A gated query's module has the gates' outputs too.
int64_t stored_outputs(const ModelConfig& config, std::string_view module, int64_t outputs) {
  return config.attention_gate && module == kQueryModule ? 2 * outputs : outputs;
}

/// Where a module's outputs lie among those of the stored one, or of one expert's share of it.
struct OutputRange {
  int64_t first;
  int64_t count;
  int64_t total;
};

OutputRange output_range(const TensorRule& rule, const TensorName& name, const ModelConfig& config,
                         int64_t outputs) {
  const int64_t count = stored_outputs(config, name.module, outputs);
  OutputRange range{0, count, 0};
  for (const std::string_view part : rule.parts) {
    if (part == name.module) {
      range.first = range.total;
      range.total += count;
      continue;
    }
    for (const TensorSpec& spec : layer_tensors(config, std::max(name.layer, 0))) {
      const TensorName other(spec.name, config);
      if (other.module != part || other.is_bias() || other.is_gate) continue;
      range.total += stored_outputs(config, part, spec.rows.size);
    }
  }
  return rule.alternating ? OutputRange{0, range.total, range.total} : range;
}

/// Which of the module's stored outputs are wanted, in order; empty if all are, as they lie.
std::vector<int64_t> output_order(const TensorLayout& layout, const TensorRule& rule,
                                  const TensorName& name, const ModelConfig& config,
                                  int64_t outputs) {
  if (rule.alternating) {
    const int64_t part = std::ranges::find(rule.parts, name.module) - rule.parts.begin();
    std::vector<int64_t> order(outputs);
    for (int64_t i = 0; i < outputs; ++i) order[i] = part + i * std::ssize(rule.parts);
    return order;
  }
  const int64_t head = config.head_dim;
  const bool is_query = name.module == kQueryModule;
  if (is_query && config.attention_gate) {
    std::vector<int64_t> order(outputs);
    for (int64_t i = 0; i < outputs; ++i) order[i] = i + (i / head + (name.is_gate ? 1 : 0)) * head;
    return order;
  }
  if (layout.interleaved_rotary && (is_query || name.module == "self_attn.k_proj")) {
    return interleaved_rotary_order(outputs, config.head_dim);
  }
  return {};
}

Tensor extract_bias(const Tensor& stored, OutputRange range, std::vector<int64_t> order) {
  if (order.empty()) {
    order.resize(range.count);
    std::iota(order.begin(), order.end(), 0);
  }
  const std::vector<float> all = tensor_values(stored);
  std::vector<float> values(order.size());
  for (size_t i = 0; i < order.size(); ++i) values[i] = all.at(range.first + order[i]);
  return vector_tensor("", std::move(values));
}

Tensor extract_weight(Tensor stored, const TensorRule& rule, OutputRange range,
                      std::vector<int64_t> order) {
  if (rule.convert != nullptr) {
    std::vector<float> values = tensor_values(stored);
    std::ranges::transform(values, values.begin(), rule.convert);
    return vector_tensor("", std::move(values));
  }
  const bool is_transposed = rule.storage == TensorRule::Storage::transposed;
  if (is_transposed && is_quantized(stored.type)) {
    fail("tensor {} is both transposed and quantized, which is not supported",
         quoted_name(stored.name));
  }
  Tensor part = is_transposed
                    ? transposed(slice_columns(std::move(stored), range.first, range.count))
                    : slice_rows(std::move(stored), range.first, range.count);
  return order.empty() ? part : select_rows(std::move(part), std::move(order));
}

using StoredShape = std::pair<int64_t, int64_t>;

StoredShape stored_shape(const TensorRule& rule, const TensorName& name, const ModelConfig& config,
                         OutputRange range, int64_t columns) {
  if (rule.derivation != nullptr) return rule.derivation->stored_shape(config);
  const int64_t copies = stacks_experts(rule, name) ? config.experts.count : 1;
  if (name.is_bias()) return {copies, range.total};
  if (rule.storage == TensorRule::Storage::transposed) return {copies * columns, range.total};
  return {copies * range.total, columns};
}

/// The outermost dimension that the storage adds to a weight; 0 for none.
int64_t added_dimension(TensorRule::Storage storage, const ModelConfig& config, int64_t values) {
  using Storage = TensorRule::Storage;
  if (storage == Storage::by_channel) return config.recurrent.channels();
  if (storage == Storage::by_key_head) return config.recurrent.key_heads;
  if (storage == Storage::by_head) return config.heads;
  return storage == Storage::by_value ? values : 0;
}

StoredPlace place_by(const TensorRule& rule, const TensorLayout& layout, const ModelConfig& config,
                     const TensorSpec& spec, const TensorName& name) {
  const int64_t outputs = name.is_bias() ? spec.columns.size : spec.rows.size;
  const OutputRange range = output_range(rule, name, config, outputs);
  StoredPlace place{spellings(layout, rule, name)[0],
                    {range.total, spec.columns.size},
                    output_order(layout, rule, name, config, outputs)};
  std::vector<int64_t>& shape = place.shape;
  if (spec.kind == TensorSpec::Kind::vector)
    shape = {name.is_bias() ? range.total : spec.columns.size};
  if (const int64_t added = added_dimension(rule.storage, config, shape[0]);
      added > 0 && !name.is_bias()) {
    shape[0] /= added;
    shape.insert(shape.begin(), added);
  }
  const bool is_stacked = stacks_experts(rule, name);
  if (is_stacked) shape.insert(shape.begin(), config.experts.count);
  for (int64_t row = std::ssize(place.rows); row < outputs; ++row) place.rows.push_back(row);
  for (int64_t& row : place.rows) row += range.first + (is_stacked ? name.expert * range.total : 0);
  return place;
}

}  // namespace

std::vector<TensorRule> norms_stored_less_one(const std::vector<std::string_view>& modules) {
  std::vector<TensorRule> rules;
  rules.reserve(modules.size());
  for (const std::string_view module : modules) {
    rules.push_back(
        {.stored = module, .parts = {module}, .convert = [](float x) { return 1 + x; }});
  }
  return rules;
}

void TensorLayout::fall_back_on(const std::vector<TensorRule>& usual) {
  const std::vector<TensorRule> own = rules;
  for (const TensorRule& rule : usual) {
    const auto overrides = [&](const TensorRule& other) { return holds(other, rule.parts[0]); };
    if (std::ranges::none_of(own, overrides)) rules.push_back(rule);
  }
}

std::optional<Tensor> find_tensor(const TensorLayout& layout, const ModelConfig& config,
                                  const StoredTensors& stored, const std::string& name,
                                  int64_t rows, int64_t columns) {
  const TensorName parts(name, config);
  if (parts.layer >= config.layers || parts.expert >= config.experts.count) return std::nullopt;
  const int64_t outputs = parts.is_bias() ? columns : rows;
  std::string misfit;
  for (const TensorRule& rule : rules_for(layout, parts.module)) {
    const bool is_stacked = stacks_experts(rule, parts);
    // Quantizers store experts with their outputs first.
    if (is_stacked && config.quantization && rule.storage == TensorRule::Storage::transposed)
      continue;
    const OutputRange range = output_range(rule, parts, config, outputs);
    const StoredShape shape = stored_shape(rule, parts, config, range, columns);
    for (const std::string& pattern : spellings(layout, rule, parts)) {
      const std::string spelling = with_expert_number(pattern, parts.expert);
      std::optional<Tensor> found = stored(spelling, shape.first, shape.second);
      if (!found) continue;
      // Files give a vector all kinds of dimensions.
      if (shape.first == 1 && found->rows > 1 && found->rows * found->columns == shape.second) {
        found = vector_tensor(spelling, tensor_values(*found));
      }
      if (StoredShape(found->rows, found->columns) != shape) {
        if (!misfit.empty()) continue;
        misfit =
            fmt::format("{}: tensor '{}' is {} x {}, but the model's configuration implies {} x {}",
                        found->file->path().string(), spelling, found->rows, found->columns,
                        shape.first, shape.second);
        continue;
      }
      if (is_stacked) {
        const int64_t share = found->rows / config.experts.count;
        found = slice_rows(*found, parts.expert * share, share);
      }
      std::vector<int64_t> order = output_order(layout, rule, parts, config, outputs);
      Tensor made = rule.derivation != nullptr ? rule.derivation->derive(*found, config)
                    : parts.is_bias()          ? extract_bias(*found, range, std::move(order))
                                      : extract_weight(*found, rule, range, std::move(order));
      made.name = name;
      return made;
    }
  }
  if (!misfit.empty()) fail("{}", misfit);
  return std::nullopt;
}

StoredPlace stored_place(const TensorLayout& layout, const ModelConfig& config,
                         const TensorSpec& spec) {
  const TensorName name(spec.name, config);
  return place_by(rules_for(layout, name.module)[0], layout, config, spec, name);
}

std::vector<StoredPlace> stored_places(const TensorLayout& layout, const ModelConfig& config,
                                       const TensorSpec& spec) {
  const TensorName name(spec.name, config);
  std::vector<StoredPlace> places;
  for (const TensorRule& rule : rules_for(layout, name.module)) {
    if (rule.derivation != nullptr) continue;
    const StoredPlace place = place_by(rule, layout, config, spec, name);
    for (std::string& spelling : spellings(layout, rule, name)) {
      places.emplace_back(place).name = std::move(spelling);
    }
  }
  return places;
}

std::set<std::string> stored_tensor_names(const TensorLayout& layout, const ModelConfig& config) {
  std::set<std::string> names;
  for (const TensorSpec& spec : model_tensors(config)) {
    const TensorName name(spec.name, config);
    for (const TensorRule& rule : rules_for(layout, name.module)) {
      for (std::string& pattern : spellings(layout, rule, name)) names.insert(std::move(pattern));
    }
  }
  for (int layer = 0; layer < config.layers; ++layer) {
    for (const std::string_view module : layout.spare) {
      names.insert(fmt::format("{}{}.{}.weight", layout.layer_prefix, layer, module));
    }
  }
  return names;
}

}  // namespace tokenmill
