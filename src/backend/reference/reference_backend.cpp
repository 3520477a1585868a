#include "backend/reference/reference_backend.h"

#include <algorithm>
#include <cmath>

#include "backend/host_backend.h"
#include "formats/quantize.h"
#include "formats/scaled_matrix.h"

namespace tokenmill {
namespace {

float plain_dot(const float* a, const float* b, int count) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += static_cast<double>(a[i]) * b[i];
  return static_cast<float>(sum);
}

void dequantize_row(const MatrixSource& source, int64_t row, float* values) {
  const auto& [tensor, type] = source;
  if (type == tensor.type) {
    dequantize_rows(tensor, row, 1, values);
    return;
  }
  const int block_values = info(type).block_values;
  QuantBlock block;
  for (int64_t index = 0; index < tensor.columns / block_values; ++index) {
    read_block_as(type, tensor, tensor.row(row), index, block);
    dequantize_block(type, block, values + index * block_values);
  }
}

class ReferenceBackend : public HostBackend {
 public:
  void load_matrices(std::span<const MatrixSource> sources,
                     const std::optional<WeightCacheFile>& /*cache*/) override {
    for (const MatrixSource& source : sources) {
      const auto rows = static_cast<int>(source.tensor.rows);
      const auto columns = static_cast<int>(source.tensor.columns);
      const BufferId values = allocate_buffer(rows, columns);
      for (int row = 0; row < rows; ++row) dequantize_row(source, row, buffer(values).row(row));
      matrices_.push_back(buffer(values));
      input_.resize(std::max<size_t>(input_.size(), columns));
    }
  }

  size_t matrix_bytes(const MatrixSource& source) const override {
    return source.tensor.rows * source.tensor.columns * sizeof(float);
  }

  size_t kv_block_bytes(const AttentionShape& shape) const override {
    return sizeof(float) * 2 * kBlockTokens * shape.layers * shape.kv_heads * shape.head_dim;
  }

  size_t scratch_bytes(int /*rows*/) const override { return 0; }
  void reserve_scratch(int /*rows*/) override {}

  KvCacheId allocate_kv_cache(const AttentionShape& shape, int blocks, int context) override {
    caches_.push_back(
        {shape, arena().allocate<float>(blocks * kv_block_bytes(shape) / sizeof(float))});
    weights_.resize(std::max<size_t>(weights_.size(), context));
    return static_cast<KvCacheId>(caches_.size() - 1);
  }

  void embed(MatrixId table, BufferId output) override {
    for (int row = 0; row < batch().rows(); ++row) {
      std::copy_n(matrix(table).row(batch().tokens[row]), matrix(table).width,
                  buffer(output).row(row));
    }
  }

  void linear(const LinearInput& input, std::span<const LinearOutput> outputs) override {
    for (int row = 0; row < input.rows; ++row) {
      load_input(input, row);
      for (const LinearOutput& output : outputs) {
        float* values = buffer(output.buffer).row(row);
        for (int i = 0; i < buffer(output.buffer).width; ++i) {
          values[i] = (output.accumulate ? values[i] : 0) + project(output.linear, i);
        }
      }
    }
  }

  void gated_linear(const LinearInput& input, const GatedLinear& layer, BufferId output) override {
    const Linear& gate = layer.gate;
    const Linear& up = layer.up;
    for (int row = 0; row < input.rows; ++row) {
      load_input(input, row);
      for (int i = 0; i < buffer(output).width; ++i) {
        const float gating = project(gate, i);
        buffer(output).row(row)[i] = gating / (1 + std::exp(-gating)) * project(up, i);
      }
    }
  }

  void rotate_and_store(const Attention& attention) override {
    const AttentionShape& shape = cache(attention).shape;
    const int dim = shape.head_dim;
    for_each_row([&](const BlockId* blocks, int row) {
      const float* rotations = buffer(attention.rotations).row(row);
      for (int head = 0; head < shape.heads; ++head) {
        rotate(buffer(attention.queries).row(row) + head * dim, dim, attention.query_norm,
               rotations);
      }
      for (int head = 0; head < shape.kv_heads; ++head) {
        float* key = buffer(attention.keys).row(row) + head * dim;
        rotate(key, dim, attention.key_norm, rotations);
        float* slot = cache(attention).slot(blocks, attention.layer, batch().positions[row], head);
        std::copy_n(key, dim, slot);
        std::copy_n(buffer(attention.values).row(row) + head * dim, dim, slot + dim);
      }
    });
  }

  void attend(const Attention& attention, bool /*logit_rows_only*/, BufferId output) override {
    const AttentionShape& shape = cache(attention).shape;
    const int dim = shape.head_dim;
    for_each_row([&](const BlockId* blocks, int row) {
      const std::span weights(weights_.data(), batch().positions[row] + 1);
      for (int head = 0; head < shape.heads; ++head) {
        const auto slot = [&](size_t position) {
          return cache(attention).slot(blocks, attention.layer, position,
                                       head / (shape.heads / shape.kv_heads));
        };
        const float* query = buffer(attention.queries).row(row) + head * dim;
        for (size_t i = 0; i < weights.size(); ++i) {
          weights[i] = plain_dot(query, slot(i), dim) / std::sqrt(dim);
        }
        softmax(weights);
        for (int d = 0; d < dim; ++d) {
          double sum = 0;
          for (size_t i = 0; i < weights.size(); ++i) sum += weights[i] * slot(i)[dim + d];
          buffer(output).row(row)[head * dim + d] = static_cast<float>(sum);
        }
      }
    });
  }

 private:
  struct KvCache {
    AttentionShape shape;
    float* data;

    /// A key, followed by its value.
    float* slot(const BlockId* blocks, int layer, size_t position, int head) const {
      const size_t block = blocks[position / kBlockTokens];
      const size_t token = block * kBlockTokens + position % kBlockTokens;
      return data + ((token * shape.layers + layer) * shape.kv_heads + head) * 2 * shape.head_dim;
    }
  };

  const Buffer& matrix(MatrixId id) const { return matrices_[static_cast<int>(id)]; }

  const KvCache& cache(const Attention& attention) const {
    return caches_[static_cast<int>(attention.cache)];
  }

  template <typename Visit>
  void for_each_row(const Visit& visit) const {
    for (const Batch::Sequence& sequence : batch().sequences) {
      for (int i = 0; i < sequence.row_count; ++i) {
        visit(&batch().blocks[sequence.first_block], sequence.first_row + i);
      }
    }
  }

  static void softmax(std::span<double> values) {
    const double greatest = *std::max_element(values.begin(), values.end());
    double sum = 0;
    for (double& value : values) {
      value = std::exp(value - greatest);
      sum += value;
    }
    for (double& value : values) value /= sum;
  }

  void normalise(float* values, int count, const std::optional<Norm>& norm) const {
    if (!norm) return;
    const float mean_square = plain_dot(values, values, count) / static_cast<float>(count);
    const float factor = 1 / std::sqrt(mean_square + norm->epsilon);
    for (int i = 0; i < count; ++i) values[i] = values[i] * factor * vector(norm->weight)[i];
  }

  void rotate(float* head, int dim, const std::optional<Norm>& norm, const float* rotations) const {
    normalise(head, dim, norm);
    const int half = dim / 2;
    for (int i = 0; i < half; ++i) {
      const float x = head[i];
      const float y = head[half + i];
      head[i] = x * rotations[i] - y * rotations[half + i];
      head[half + i] = y * rotations[i] + x * rotations[half + i];
    }
  }

  void load_input(const LinearInput& input, int row) {
    const Buffer& source = buffer(input.buffer);
    std::copy_n(source.row(input.first_row + row), source.width, input_.data());
    normalise(input_.data(), source.width, input.norm);
  }

  float project(const Linear& linear, int output) const {
    const Buffer& weight = matrix(linear.weight);
    const float bias = linear.bias ? vector(*linear.bias)[output] : 0;
    return plain_dot(weight.row(output), input_.data(), weight.width) + bias;
  }

  std::vector<Buffer> matrices_;
  std::vector<KvCache> caches_;
  std::vector<float> input_;
  std::vector<double> weights_;
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend() {
  return std::make_unique<ReferenceBackend>();
}

}  // namespace tokenmill
