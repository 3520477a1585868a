#include "model/head_order.h"

#include <utility>

#include "formats/tensor_views.h"
#include "model/network.h"

namespace tokenmill {
namespace {

void note_moves(const Axis& from, const Axis& to, const std::string& name,
                std::map<std::string, std::vector<int64_t>>& orders) {
  if (to.divided_as != &Shard::recurrent_heads) return;
  std::vector<int64_t>& order = orders[name];
  order.resize(to.size);
  const std::vector<int64_t> sources = from.indices();
  for (size_t i = 0; const int64_t target : to.indices()) order[target] = sources[i++];
}

}  // namespace

HeadOrder::HeadOrder(const ModelConfig& from, const ModelConfig& to) {
  if (from.recurrent.tiled_heads == to.recurrent.tiled_heads) return;
  // A shard of one key head keeps the same values in either order, and says where they lie.
  Shard shard = with_one_expert(whole_shard(to));
  for (int head = 0; head < to.recurrent.key_heads; ++head) {
    shard.recurrent_heads = {head, 1};
    const std::vector<TensorSpec> before = Network(from, shard).inventory.tensors();
    const std::vector<TensorSpec> after = Network(to, shard).inventory.tensors();
    for (size_t i = 0; i < after.size(); ++i) {
      note_moves(before[i].rows, after[i].rows, after[i].name, rows_);
      note_moves(before[i].columns, after[i].columns, after[i].name, columns_);
    }
  }
}

Tensor HeadOrder::reorder_rows(const std::string& name, Tensor tensor) const {
  if (!rows_.contains(name)) return tensor;
  return select_rows(std::move(tensor), rows_.at(name));
}

Tensor HeadOrder::reorder_columns(const std::string& name, Tensor tensor) const {
  if (!columns_.contains(name)) return tensor;
  return transposed(select_rows(transposed(dequantized(tensor)), columns_.at(name)));
}

}  // namespace tokenmill
