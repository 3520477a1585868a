#include "model/families/latent_tensors.h"

#include "formats/tensor_views.h"

namespace tokenmill {
namespace {

std::pair<int64_t, int64_t> keys_and_values_shape(const ModelConfig& config) {
  return {config.heads * (config.latent.key_dim + config.latent.value_dim), config.latent.rank};
}

Tensor rows_of_each_head(Tensor stored, int heads, int first, int count) {
  std::vector<int64_t> rows(static_cast<size_t>(heads) * count);
  for (int i = 0; i < heads * count; ++i) {
    rows[i] = i / count * (stored.rows / heads) + first + i % count;
  }
  return select_rows(std::move(stored), std::move(rows));
}

Tensor derive_values(Tensor stored, const ModelConfig& config) {
  return rows_of_each_head(std::move(stored), config.heads, config.latent.key_dim,
                           config.latent.value_dim);
}

/// Each head's matrix is transposed, since it takes a query to the latent.
Tensor derive_keys(Tensor stored, const ModelConfig& config) {
  const int heads = config.heads;
  const int rank = config.latent.rank;
  Tensor keys = rows_of_each_head(std::move(stored), heads, 0, config.latent.key_dim);
  if (is_quantized(keys.type)) {
    const int64_t rows = keys.rows;
    keys = vector_tensor(keys.name, tensor_values(keys));
    keys.rows = rows;
    keys.columns = rank;
  }
  Tensor by_latent = contiguous(transposed(keys));
  by_latent.rows = int64_t{rank} * heads;
  by_latent.columns = config.latent.key_dim;
  std::vector<int64_t> rows(by_latent.rows);
  for (int64_t i = 0; i < by_latent.rows; ++i) rows[i] = i % rank * heads + i / rank;
  return select_rows(std::move(by_latent), std::move(rows));
}

}  // namespace

std::vector<TensorRule> latent_rules(std::string_view stored) {
  static constexpr TensorRule::Derivation kKeys = {keys_and_values_shape, derive_keys};
  static constexpr TensorRule::Derivation kValues = {keys_and_values_shape, derive_values};
  return {{.stored = stored, .parts = {"self_attn.k_b_proj"}, .derivation = &kKeys},
          {.stored = stored, .parts = {"self_attn.v_b_proj"}, .derivation = &kValues}};
}

}  // namespace tokenmill
