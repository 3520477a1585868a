#include "model/adapter/load_adapter.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <set>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/machine.h"
#include "formats/damage.h"
#include "formats/scaled_matrix.h"
#include "formats/tensor_views.h"
#include "model/adapter/adapter_file.h"
#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/gguf_model.h"
#include "model/checkpoint/hf_config.h"
#include "model/families/family.h"
#include "model/head_order.h"
#include "model/network.h"

namespace tokenmill {
namespace {

/// Routers, experts and the matrices of each latent head have ops of their own, which add no term.
bool takes_term(const TensorSpec& spec) {
  return !spec.is_expert && spec.kind != TensorSpec::Kind::positions &&
         !spec.name.ends_with(".mlp.gate.weight") && !spec.name.ends_with(".k_b_proj.weight") &&
         !spec.name.ends_with(".v_b_proj.weight");
}

bool is_all_zeros(const Tensor& factor) {
  return std::ranges::all_of(tensor_values(factor), [](float value) { return value == 0; });
}

/// Whether each row of `stored` is that of `copy`, but for rounding to the type that it has.
bool is_rounding_of(const Tensor& copy, const Tensor& stored) {
  const double tolerance = is_quantized(stored.type) ? 0.35 : 0.01;
  std::vector<float> ours(stored.columns);
  std::vector<float> theirs(stored.columns);
  for (int64_t row = 0; row < stored.rows; ++row) {
    dequantize_rows(stored, row, 1, ours.data());
    dequantize_rows(copy, row, 1, theirs.data());
    double error = 0;
    double size = 1e-8 * static_cast<double>(stored.columns);  // Unused tokens' rows underflow.
    for (size_t i = 0; i < ours.size(); ++i) {
      error += (ours[i] - theirs[i]) * (ours[i] - theirs[i]);
      size += theirs[i] * theirs[i];
    }
    if (!(error <= tolerance * tolerance * size)) return false;
  }
  return true;
}

/// Finds, for each of a model's matrices, the part of a file's factors that belongs to it.
class AdapterMatcher {
 public:
  struct Term {
    MatrixId matrix;
    Adapter::Use use;
    AdapterFile::Factors factors;
  };

  AdapterMatcher(const AdapterFile& file, const std::filesystem::path& base,
                 const ModelConfig& config)
      : file_(file), base_(base), config_(config), head_order_(as_stored(config), config) {
    for (const auto& [name, factors] : file.modules) check_pair(name, factors);
    choose_layouts();
    const Network network(config, whole_shard(config));
    const std::vector<TensorSpec>& matrices = network.inventory.matrices;
    for (size_t i = 0; i < matrices.size(); ++i) {
      if (takes_term(matrices[i])) match(matrices[i], static_cast<MatrixId>(i));
    }
    if (config.tied_embeddings) {
      TensorSpec head = network.inventory[network.head.weight];
      head.name = "lm_head.weight";
      head.kind = TensorSpec::Kind::head;
      match(head, network.head.weight);
    }
    refuse_the_rest();
  }

  const std::vector<Term>& terms() const { return terms_; }

 private:
  ModelConfig as_stored(ModelConfig config) const {
    config.recurrent.tiled_heads = !file_.gguf_architecture.empty() &&
                                   config.recurrent.kind == RecurrentShape::Kind::delta_rule;
    return config;
  }

  [[noreturn]] void fail_other_base(const std::string& cause) const {
    fail("{} is for another model{}: {}", file_.source,
         file_.trained_on.empty() ? "" : ", " + quoted_name(file_.trained_on), cause);
  }

  void check_pair(const std::string& name, const AdapterFile::Factors& factors) const {
    const auto& [a, b, scale] = factors;
    if (a.rows == 0 || b.rows == 0 || a.rows != b.columns) {
      fail("{} is damaged: the factors for {} are {} x {} and {} x {}", file_.source,
           quoted_name(name), b.rows, b.columns, a.rows, a.columns);
    }
    if (a.rows > kMaxAdapterRank) {
      fail("{}: tensor {} has rank {}, and the most is {}", file_.source, quoted_name(a.name),
           a.rows, kMaxAdapterRank);
    }
  }

  void choose_layouts() {
    if (file_.gguf_architecture.empty()) {
      // A GGUF base does not say which of these it was converted from.
      ModelConfig kin = config_;
      for (const std::string_view family : families_alike_in_gguf(config_)) {
        kin.architecture = family;
        layouts_.push_back(safetensors_layout(kin));
      }
      return;
    }
    const std::string_view own = gguf_family(config_).gguf_architecture;
    if (file_.gguf_architecture != own) {
      fail_other_base(fmt::format("its architecture is {}, and the model's is '{}'",
                                  quoted_name(file_.gguf_architecture), own));
    }
    layouts_ = {gguf_layout(config_)};
  }

  void match(const TensorSpec& spec, MatrixId id) {
    for (const TensorLayout& layout : layouts_) {
      for (const StoredPlace& place : stored_places(layout, config_, spec)) {
        const bool has_copy = file_.whole.contains(place.name);
        if (has_copy && spec.layer < 0 && copies_.insert(place.name).second) {
          check_copy(file_.whole.at(place.name), spec);
        }
        if (file_.modules.contains(place.name)) return take(place, spec, id);
      }
    }
  }

  void take(const StoredPlace& place, const TensorSpec& spec, MatrixId id) {
    AdapterFile::Factors factors = file_.modules.at(place.name);
    int64_t inputs = place.shape.back();
    int64_t outputs =
        std::accumulate(place.shape.begin(), place.shape.end() - 1, int64_t{1}, std::multiplies());
    if (spec.is_table()) std::swap(inputs, outputs);
    if (factors.a.columns != inputs || factors.b.rows != outputs) {
      fail_other_base(fmt::format("it has {} inputs and {} outputs in {}, and the model {} and {}",
                                  factors.a.columns, factors.b.rows, quoted_name(place.name),
                                  inputs, outputs));
    }
    if (!spec.is_table()) {
      factors.a = head_order_.reorder_columns(spec.name, factors.a);
      factors.b = head_order_.reorder_rows(spec.name, select_rows(factors.b, place.rows));
    }
    taken_outputs_[place.name] += factors.b.rows;
    terms_.push_back(
        {id, spec.is_table() ? Adapter::Use::lookup : Adapter::Use::product, std::move(factors)});
  }

  void check_copy(const Tensor& copy, const TensorSpec& spec) const {
    if (copy.rows != spec.rows.size || copy.columns != spec.columns.size) {
      fail_other_base(fmt::format(
          "tensor {} is {} x {}, and the model's is {} x {}; added tokens need a merged model",
          quoted_name(copy.name), copy.rows, copy.columns, spec.rows.size, spec.columns.size));
    }
    const std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(base_);
    if (!is_rounding_of(copy, checkpoint->tensor(spec.name, copy.rows, copy.columns))) {
      fail("{}: tensor {} differs from the model's, and replacing weights is not supported",
           file_.source, quoted_name(copy.name));
    }
  }

  /// Skipping a tensor would silently compute another model.
  void refuse_the_rest() {
    for (const auto& [name, tensor] : file_.whole) {
      if (copies_.contains(name)) continue;
      fail("{}: tensor {} is no LoRA factor, and replacing weights is not supported", file_.source,
           quoted_name(tensor.name));
    }
    for (const auto& [name, factors] : file_.modules) {
      const int64_t taken = taken_outputs_[name];
      if (taken == factors.b.rows) continue;
      // Training on text leaves the factors of a vision encoder as they started, and adds nothing.
      if (taken == 0 && (is_all_zeros(factors.a) || is_all_zeros(factors.b))) continue;
      fail(
          "{}: {} is no matrix that an adapter can change in this {} model of {} layers. Either "
          "the adapter is for another model{}, or it is an expert, a router, kv_b_proj, a table of "
          "positions or part of a vision encoder, which are not supported",
          file_.source, quoted_name(name), config_.architecture, config_.layers,
          file_.trained_on.empty() ? "" : ", " + quoted_name(file_.trained_on));
    }
    if (terms_.empty()) fail("{} changes none of the model's matrices", file_.source);
  }

  const AdapterFile& file_;
  const std::filesystem::path& base_;
  const ModelConfig& config_;
  HeadOrder head_order_;
  std::vector<TensorLayout> layouts_;
  std::vector<Term> terms_;
  std::map<std::string, int64_t> taken_outputs_;
  std::set<std::string> copies_;  ///< The whole tensors that are the base's own.
};

AdapterFile open_adapter(const std::filesystem::path& path) {
  if (is_gguf(path)) return read_gguf_adapter(path);
  if (is_directory(path)) return read_peft_adapter(path);
  if (path.filename().string().starts_with("adapter_")) {
    return read_peft_adapter(absolute(path).parent_path());
  }
  fail("{} is neither a PEFT adapter's folder nor a GGUF file", path.string());
}

}  // namespace

uint64_t adapter_layout(const ModelConfig& config) {
  std::string text = config.recurrent.tiled_heads ? "tiled" : "";
  const Network network(config, whole_shard(config));
  for (const TensorSpec& spec : network.inventory.matrices) {
    text += fmt::format(" {} {} {}", spec.name, spec.rows.size, spec.columns.size);
  }
  return XXH3_64bits(text.data(), text.size());
}

std::unique_ptr<Adapter> read_adapter(const std::filesystem::path& path,
                                      const std::filesystem::path& base, const ModelConfig& config,
                                      size_t most_bytes) {
  const AdapterFile file = open_adapter(path);
  const AdapterMatcher matcher(file, base, config);
  size_t bytes = 0;
  for (const auto& [matrix, use, factors] : matcher.terms()) {
    bytes += Adapter::bytes_for(factors.a.columns, factors.a.rows, factors.b.rows);
  }
  const size_t available = available_memory_bytes();
  if (bytes > std::min(most_bytes, available)) {
    fail("{} needs {} KiB, and {} KiB is left {}", file.source, ceil_div(bytes, 1024),
         std::min(most_bytes, available) / 1024,
         most_bytes < available ? "of --lora-memory-bytes" : "of the machine's memory");
  }
  auto adapter = std::make_unique<Adapter>(adapter_layout(config));
  for (const auto& [matrix, use, factors] : matcher.terms()) {
    adapter->add(matrix, use, factors.a, factors.b, factors.scale);
  }
  return adapter;
}

}  // namespace tokenmill
