#include "quantize/gguf/tiled_heads.h"

#include "model/head_order.h"

namespace tokenmill::quantize {
namespace {

class TiledCheckpoint final : public Checkpoint {
 public:
  explicit TiledCheckpoint(std::unique_ptr<Checkpoint> source)
      : source_(std::move(source)),
        config_(tiled(source_->config())),
        order_(source_->config(), config_) {}

  const ModelConfig& config() const override { return config_; }
  std::vector<std::filesystem::path> files() const override { return source_->files(); }

  Tensor tensor(const std::string& name, int64_t rows, int64_t columns) const override {
    return order_.reorder_columns(name,
                                  order_.reorder_rows(name, source_->tensor(name, rows, columns)));
  }

 private:
  static ModelConfig tiled(ModelConfig config) {
    config.recurrent.tiled_heads = true;
    return config;
  }

  std::unique_ptr<Checkpoint> source_;
  ModelConfig config_;
  HeadOrder order_;
};

}  // namespace

std::unique_ptr<Checkpoint> with_tiled_heads(std::unique_ptr<Checkpoint> source) {
  const RecurrentShape& delta = source->config().recurrent;
  if (delta.key_heads == 0 || delta.tiled_heads || delta.kind != RecurrentShape::Kind::delta_rule)
    return source;
  return std::make_unique<TiledCheckpoint>(std::move(source));
}

}  // namespace tokenmill::quantize
