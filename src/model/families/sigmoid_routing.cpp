#include "model/families/sigmoid_routing.h"

#include "base/error.h"
#include "model/families/json_settings.h"

namespace tokenmill {
namespace {

/// GGUF's number for it.
constexpr int kSigmoidGating = 2;

void check_groups(std::string_view source, const ExpertShape& experts) {
  const int size = experts.count / experts.groups;
  if (experts.groups > 1 && (size < 2 || experts.count % experts.groups != 0 ||
                             experts.chosen > experts.chosen_groups * size)) {
    fail("{}: {} of {} experts cannot be chosen from {} of {} equal groups", source, experts.chosen,
         experts.count, experts.chosen_groups, experts.groups);
  }
}

}  // namespace

void read_sigmoid_experts(const JsonFields& settings, ModelConfig& config) {
  if (settings.string("scoring_func").value_or("sigmoid") != "sigmoid") {
    fail_unsupported(settings.source(), "another scoring_func than sigmoid");
  }
  read_experts(settings, read_size(settings, "moe_intermediate_size", kMaxIntermediateSize),
               config);
  ExpertShape& experts = config.experts;
  experts.scoring = ExpertShape::Scoring::sigmoid;
  experts.normalize = settings.boolean("norm_topk_prob").value_or(true);
  experts.weight_scale = read_factor(settings, "routed_scaling_factor", 1);
  experts.groups = read_size(settings, "n_group", kMaxExpertGroups, 1);
  experts.chosen_groups = read_size(settings, "topk_group", experts.groups, experts.groups);
  check_groups(settings.source(), experts);
  config.mixture.selection_bias = settings.boolean("use_expert_bias").value_or(true);
}

void read_sigmoid_experts(const GgufSettings& settings, bool normalize, ModelConfig& config) {
  // Some converters leave the function out, but only sigmoids come with the bias.
  config.mixture.selection_bias = settings.has_tensor_ending(".exp_probs_b.bias");
  const int64_t gating = settings.integer("expert_gating_func").value_or(0);
  if (gating != kSigmoidGating && (gating != 0 || !config.mixture.selection_bias)) {
    fail_unsupported(settings.source, "experts that are not chosen by sigmoids, as in DeepSeek V2");
  }
  read_experts(settings, config);
  ExpertShape& experts = config.experts;
  experts.scoring = ExpertShape::Scoring::sigmoid;
  experts.normalize =
      settings.file.boolean(settings.prefix + "expert_weights_norm").value_or(normalize);
  experts.weight_scale = settings.factor("expert_weights_scale", 1);
  experts.groups = settings.size("expert_group_count", kMaxExpertGroups, 1);
  experts.chosen_groups = settings.size("expert_group_used_count", experts.groups, experts.groups);
  check_groups(settings.source, experts);
}

void write_sigmoid_experts(const ModelConfig& config, GgufMetadata& keys) {
  const ExpertShape& experts = config.experts;
  keys.set_integer("expert_gating_func", kSigmoidGating);
  keys.set_boolean("expert_weights_norm", experts.normalize);
  keys.set_number("expert_weights_scale", experts.weight_scale);
  keys.set_integer("expert_group_count", experts.groups);
  keys.set_integer("expert_group_used_count", experts.chosen_groups);
  int dense = 0;
  while (dense < config.layers && !config.layer(dense).experts) ++dense;
  keys.set_integer("leading_dense_block_count", dense);
}

void make_first_layers_dense(int64_t count, ModelConfig& config) {
  for (int layer = 0; layer < config.layers; ++layer)
    config.layer_specs[layer].experts = layer >= count;
}

}  // namespace tokenmill
