#include "quantize/gguf/tiled_heads.h"

#include <map>

#include "formats/tensor_views.h"
#include "model/network.h"

namespace tokenmill::quantize {
namespace {

class TiledCheckpoint final : public Checkpoint {
 public:
  explicit TiledCheckpoint(std::unique_ptr<Checkpoint> source)
      : source_(std::move(source)), config_(source_->config()) {
    config_.recurrent.tiled_heads = true;
    // A shard of one key head keeps the same values in either order, and says where they lie.
    Shard shard = with_one_expert(whole_shard(config_));
    for (int head = 0; head < config_.recurrent.key_heads; ++head) {
      shard.recurrent_heads = {head, 1};
      const std::vector<TensorSpec> from = Network(source_->config(), shard).inventory.tensors();
      const std::vector<TensorSpec> to = Network(config_, shard).inventory.tensors();
      for (size_t i = 0; i < to.size(); ++i) {
        note_moves(from[i].rows, to[i].rows, to[i].name, row_orders_);
        note_moves(from[i].columns, to[i].columns, to[i].name, column_orders_);
      }
    }
  }

  const ModelConfig& config() const override { return config_; }
  std::vector<std::filesystem::path> files() const override { return source_->files(); }

  Tensor tensor(const std::string& name, int64_t rows, int64_t columns) const override {
    Tensor stored = source_->tensor(name, rows, columns);
    if (row_orders_.contains(name)) return select_rows(std::move(stored), row_orders_.at(name));
    if (!column_orders_.contains(name)) return stored;
    Tensor values = vector_tensor(name, tensor_values(stored));
    values.rows = rows;
    values.columns = columns;
    return transposed(select_rows(transposed(values), column_orders_.at(name)));
  }

 private:
  using Orders = std::map<std::string, std::vector<int64_t>>;

  static void note_moves(const Axis& from, const Axis& to, const std::string& name,
                         Orders& orders) {
    if (to.divided_as != &Shard::recurrent_heads) return;
    std::vector<int64_t>& order = orders[name];
    order.resize(to.size);
    const std::vector<int64_t> sources = from.indices();
    for (size_t i = 0; const int64_t target : to.indices()) order[target] = sources[i++];
  }

  std::unique_ptr<Checkpoint> source_;
  ModelConfig config_;
  Orders row_orders_;
  Orders column_orders_;
};

}  // namespace

std::unique_ptr<Checkpoint> with_tiled_heads(std::unique_ptr<Checkpoint> source) {
  const RecurrentShape& delta = source->config().recurrent;
  if (delta.key_heads == 0 || delta.tiled_heads || delta.kind != RecurrentShape::Kind::delta_rule)
    return source;
  return std::make_unique<TiledCheckpoint>(std::move(source));
}

}  // namespace tokenmill::quantize
