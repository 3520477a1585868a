#include "model/layers/layer.h"

namespace tokenmill {
namespace {

/// Multi-head latent attention. The matrices that would make each head's keys and values of the
/// latent go onto its query and its result instead, so all heads attend to the cached latent.
/// Prefill takes the same way, since another would give other bits.
class LatentAttentionLayer final : public Layer {
 public:
  explicit LatentAttentionLayer(const Scope& scope) {
    using Kind = Scope::Kind;
    const ModelConfig& config = scope.config;
    const LatentShape& latent = config.latent;
    const int hidden = config.hidden_size;
    const int dim = config.head_dim;
    const int rotated = dim - latent.rank;
    const int query_dim = latent.key_dim + rotated;
    const Axis heads(config.heads, scope.shard, &Shard::heads);
    const int held = heads.kept_size();
    const BufferId queries = scope.buffer("queries", held * query_dim);
    const BufferId keys = scope.buffer("latent", dim);
    // transformers gives these two norms its default epsilon, whatever the configuration says.
    const auto norm = [&](const char* module, int width) {
      return Norm{scope.norm(module, width).weight, 1e-6F};
    };

    inputs_.push_back(
        {scope.linear("kv_a_proj_with_mqa", dim, hidden, config.qkv_bias, Kind::sensitive), keys});
    if (const int rank = latent.query_rank; rank > 0) {
      inputs_.push_back({scope.linear("q_a_proj", rank, hidden, config.qkv_bias, Kind::sensitive),
                         scope.buffer("query latent", rank)});
      query_norm_ = norm("q_a_layernorm", rank);
      queries_ = {scope.linear("q_b_proj", heads * query_dim, rank), queries};
      scope.inventory.matrices.back().input_norm = query_norm_.weight;
    } else {
      inputs_.push_back({scope.linear("q_proj", heads * query_dim, hidden), queries});
    }
    op_ = {.queries = scope.buffer("latent queries", held * dim),
           .keys = keys,
           .values = keys,
           .rotations = rotations_of(scope, LayerSpec::Rope::main),
           .rotated_pairs = rotated / 2,
           .scale = config.attention_scale,
           .first_rotated = latent.rank,
           .adjacent_pairs = latent.adjacent_pairs};
    absorbed_ = scope.buffer("absorbed queries", held * latent.rank);
    attended_ = scope.buffer("attended", held * dim);
    const auto by_head = [&](const char* module, int outputs, int inputs) {
      return scope.linear(module, heads * outputs, inputs, false, Kind::sensitive).weight;
    };
    to_latent_ = {{queries, 0, query_dim}, by_head("k_b_proj", latent.rank, latent.key_dim), held};
    from_latent_ = {{attended_, 0, dim}, by_head("v_b_proj", latent.value_dim, latent.rank), held};
    const Norm key_norm = norm("kv_a_layernorm", latent.rank);
    maps_ = {
        {{absorbed_, 0, latent.rank}, {op_.queries, 0, dim}, latent.rank, held},
        {{queries, latent.key_dim, query_dim}, {op_.queries, latent.rank, dim}, rotated, held},
        {{keys}, {keys}, latent.rank, 1, RowMap::Mode::assign, key_norm.epsilon, key_norm.weight}};
    output_ = {scope.buffer("head values", held * latent.value_dim),
               scope.linear("o_proj", hidden, heads * latent.value_dim, config.output_bias),
               "attention output"};
    cache_ = {.kind = CacheSpec::Kind::paged,
              .heads = held,
              .kv_heads = 1,
              .head_dim = dim,
              .is_latent = true};
  }

  CacheSpec cache() const override { return cache_; }

  LayerCost cost() const override {
    return {.position_operations = 4.0 * cache_.heads * cache_.head_dim};
  }

  Output forward(Backend& backend, const Input& input) const override {
    backend.linear(input.labelled("query, key, value"), inputs_);
    if (queries_) {
      backend.linear({"query, key, value", inputs_.back().buffer, 0, input.rows, query_norm_},
                     std::array{*queries_});
    }
    backend.linear_by_head(to_latent_, input.rows, absorbed_);
    for (const RowMap& map : maps_) backend.map_rows(map, input.rows);
    const Attention op = input.place.of(op_);
    backend.rotate_and_store(op);
    backend.attend(op, input.logit_rows_only, attended_);
    backend.linear_by_head(from_latent_, input.rows, output_.buffer);
    return output_;
  }

 private:
  std::vector<LinearOutput> inputs_;
  Norm query_norm_{};
  std::optional<LinearOutput> queries_;  ///< From the query's own latent, if it has one.
  HeadLinear to_latent_{};
  BufferId absorbed_{};
  std::vector<RowMap> maps_;
  Attention op_;
  BufferId attended_{};
  HeadLinear from_latent_{};
  Output output_;
  CacheSpec cache_;
};

}  // namespace

std::unique_ptr<Layer> make_latent_attention(const Scope& scope) {
  return std::make_unique<LatentAttentionLayer>(scope.in("self_attn"));
}

}  // namespace tokenmill
