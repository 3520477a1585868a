#include "backend/reference/reference_backend.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/host_backend.h"
#include "backend/reference/low_rank.h"
#include "backend/reference/plain_math.h"
#include "backend/reference/recurrence.h"
#include "backend/reference/routing.h"
#include "backend/rotated_rows.h"
#include "base/arithmetic.h"
#include "formats/quantize.h"
#include "formats/scaled_matrix.h"

namespace tokenmill::reference {
namespace {

void dequantize_row(const MatrixSource& source, std::span<const float> factors, int64_t row,
                    float* values) {
  const Tensor& tensor = source.tensor;
  const DType type = source.type;
  if (type == tensor.type) return dequantize_rows(tensor, row, 1, values);
  if (is_rotated(type)) {
    const std::span all(values, tensor.columns);
    dequantize_rows(tensor, row, 1, values);
    for (size_t i = 0; i < all.size(); ++i) all[i] *= 1 / factors[i];
    rotate_row(all);
    float scale = 0;
    for (size_t i = 0; i < all.size(); i += kRotatedInputs) {
      if (i % kRotatedGroup == 0) scale = rotated_scale(type, all.subspan(i));
      dequantize_rotated(type, quantize_rotated(type, &all[i], scale), scale, &all[i]);
    }
    return unrotate_row(all, factors.data());
  }
  const int block_values = info(type).block_values;
  std::vector<std::byte> room;
  const std::span<const std::byte> stored = tensor.row(row, room);
  QuantBlock block;
  for (int64_t index = 0; index < tensor.columns / block_values; ++index) {
    read_block_as(type, tensor, stored, index, block);
    dequantize_block(type, block, values + index * block_values);
  }
}

class ReferenceBackend : public HostBackend {
 public:
  void load_matrices(std::span<const MatrixSource> sources,
                     const std::optional<WeightCacheFile>& /*cache*/) override {
    ThreadPool pool(1);
    for (const MatrixSource& source : sources) {
      const std::vector<float> factors = source.input_factors(pool);
      const auto rows = static_cast<int>(source.tensor.rows);
      const auto columns = static_cast<int>(source.tensor.columns);
      const Buffer values = {arena().allocate<float>(static_cast<size_t>(rows) * columns), columns};
      for (int row = 0; row < rows; ++row) dequantize_row(source, factors, row, values.row(row));
      matrices_.push_back(values);
      input_.resize(std::max<size_t>(input_.size(), columns));
    }
  }

  BufferId allocate_buffer(int rows, int width) override {
    input_.resize(std::max<size_t>(input_.size(), width));
    return HostBackend::allocate_buffer(rows, width);
  }

  size_t matrix_bytes(const MatrixSource& source) const override {
    return source.tensor.rows * source.tensor.columns * sizeof(float);
  }

  size_t kv_block_bytes(const AttentionShape& shape) const override {
    return sizeof(float) * block_floats(shape);
  }

  int state_blocks(const AttentionShape& shape) const override {
    return static_cast<int>(ceil_div(Recurrence::state_floats(shape), block_floats(shape)));
  }

  ExpertsId group_experts(const ExpertSet& experts) override {
    mixtures_.push_back(
        {{experts.shape, values_of(experts.selection_bias), values_of(experts.scales)},
         experts.first,
         {experts.held.begin(), experts.held.end()}});
    router_logits_.resize(std::max<size_t>(router_logits_.size(), experts.shape.count));
    inner_.resize(input_.size());
    return static_cast<ExpertsId>(mixtures_.size() - 1);
  }

  size_t scratch_bytes(int /*rows*/) const override { return 0; }
  void reserve_scratch(int /*rows*/) override {}

  KvCacheId allocate_kv_cache(const AttentionShape& shape, int blocks, int context) override {
    auto* data =
        reinterpret_cast<float*>(allocate_blocks(sizeof(float) * block_floats(shape), blocks));
    caches_.push_back({shape, data, {shape.recurrent, data, block_floats(shape)}});
    weights_.resize(std::max<size_t>(weights_.size(), context + 1));
    return static_cast<KvCacheId>(caches_.size() - 1);
  }

  void embed(MatrixId table, BufferId output) override {
    for (int row = 0; row < batch().rows(); ++row) {
      const TokenId token = batch().tokens[row];
      term_.look_up(term_of(row, table, Adapter::Use::lookup), token);
      for (int i = 0; i < matrix(table).width; ++i)
        buffer(output).row(row)[i] = term_.added_to(matrix(table).row(token)[i], i);
    }
  }

  void add_positions(MatrixId table, BufferId output) override {
    for (int row = 0; row < batch().rows(); ++row) {
      const float* values = matrix(table).row(batch().positions[row]);
      for (int i = 0; i < matrix(table).width; ++i) buffer(output).row(row)[i] += values[i];
    }
  }

  void scale(BufferId id, int rows, float factor, float softcap) override {
    for (float& value : read(id, rows))
      value = static_cast<float>(soft_cap(value * factor, softcap));
  }

  void add(const LinearInput& input, float factor, BufferId output) override {
    for (int row = 0; row < input.rows; ++row) {
      load_input(input, row);
      for (int i = 0; i < buffer(output).width; ++i)
        buffer(output).row(row)[i] += factor * input_[i];
    }
  }

  void linear(const LinearInput& input, std::span<const LinearOutput> outputs) override {
    for (int row = 0; row < input.rows; ++row) {
      load_input(input, row);
      for (const LinearOutput& output : outputs) {
        float* values = buffer(output.buffer).row(row);
        shrink_input(row, output.linear, term_);
        for (int i = 0; i < buffer(output.buffer).width; ++i) {
          values[i] = (output.accumulate ? values[i] : 0) +
                      project(output.linear, i, output.activation, &term_);
        }
      }
    }
  }

  void gated_linear(const LinearInput& input, const GatedLinear& layer, BufferId output) override {
    for (int row = 0; row < input.rows; ++row) {
      load_input(input, row);
      shrink_input(row, layer.gate, gate_term_);
      shrink_input(row, layer.up, term_);
      project_gated(layer, buffer(output).width, buffer(output).row(row), &gate_term_, &term_);
    }
  }

  void linear_by_head(const HeadLinear& product, int rows, BufferId output) override {
    const Buffer& weight = matrix(product.weight);
    const int outputs = buffer(output).width;
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < outputs; ++i) {
        const float* input = run_of(product.input, row, i / (outputs / product.heads));
        buffer(output).row(row)[i] = dot(weight.row(i), input, weight.width);
      }
    }
  }

  void map_rows(const RowMap& map, int rows) override {
    using Mode = RowMap::Mode;
    const std::span<const float> weights = values_of(map.weight);
    for (int index = 0; index < rows * map.runs; ++index) {
      const int run = index % map.runs;
      const float* input = run_of(map.input, index / map.runs, run);
      float* output = run_of(map.output, index / map.runs, run);
      const bool is_layer_norm = map.bias.has_value();
      if (is_layer_norm) {
        std::copy_n(input, map.width, input_.data());
        normalise(input_.data(), map.width, Norm{*map.weight, *map.epsilon, map.bias});
      }
      const float factor = map.epsilon ? inverse_size(input, map.width, *map.epsilon) : 1;
      for (int i = 0; i < map.width; ++i) {
        float value = input[map.mode == Mode::scale ? 0 : i] * factor;
        if (map.weight) value *= weights[(run * map.width + i) % weights.size()];
        if (is_layer_norm) value = input_[i];
        output[i] = map.mode == Mode::assign ? value
                    : map.mode == Mode::add  ? output[i] + map.factor * value
                    : map.mode == Mode::clamp
                        ? std::clamp(value, map.bounds.first, map.bounds.second)
                        : output[i] * value;
      }
    }
  }

  void mix_experts(const LinearInput& input, const Router& router, ExpertsId experts,
                   BufferId output) override {
    auto& [routing, first, held] = mixtures_[static_cast<int>(experts)];
    const ExpertShape& shape = routing.shape();
    for (int row = 0; row < input.rows; ++row) {
      load_input(router.input.value_or(input), row);
      for (int i = 0; i < shape.count; ++i) router_logits_[i] = project(router.linear, i);
      load_input(input, row);
      const std::span sums(buffer(output).row(row), buffer(output).width);
      std::ranges::fill(sums, 0);
      for (const auto [number, weight] : routing.choose(router_logits_)) {
        if (number < first || number >= first + std::ssize(held)) continue;
        add_expert(held[number - first], shape, weight, sums);
      }
    }
  }

  void delta_rule(const DeltaRule& layer, BufferId output) override {
    const Recurrence::Layer inputs = {layer.layer,
                                      buffer(layer.channels).data,
                                      buffer(layer.strengths).data,
                                      buffer(layer.decays).data,
                                      vector(layer.decay_rates).data(),
                                      vector(layer.decay_biases).data(),
                                      vector(layer.convolution).data()};
    advance(layer.cache, inputs, output);
    const std::span<float> values = read(output, batch().rows());
    const int dim = caches_[static_cast<int>(layer.cache)].shape.recurrent.value_dim;
    for (size_t i = 0; i < values.size(); ++i) {
      if (i % dim == 0) normalise(&values[i], dim, layer.output_norm);
      values[i] *= static_cast<float>(activate(Activation::silu, buffer(layer.gates).data[i]));
    }
  }

  void state_space(const StateSpace& layer, BufferId output) override {
    Recurrence::Layer inputs = inputs_of(layer.convolution);
    inputs.decays = buffer(layer.steps).data;
    inputs.decay_rates = vector(layer.decay_rates).data();
    inputs.decay_biases = vector(layer.step_biases).data();
    inputs.skips = vector(layer.skips).data();
    advance(layer.convolution.cache, inputs, output);
  }

  void convolve(const Convolution& layer, BufferId output) override {
    advance(layer.cache, inputs_of(layer), output);
  }

  void rotate_and_store(const Attention& attention) override {
    const KvCache& pages = cache(attention);
    const HeadLayout shape = pages.shape.layout(attention.layout);
    const int dim = shape.head_dim;
    const int pairs = attention.rotated_pairs.value_or(dim / 2);
    for_each_row(attention.group, [&](const BlockId* blocks, int row) {
      const float* rotations = pairs > 0 ? buffer(attention.rotations).row(row) : nullptr;
      for (int head = 0; head < shape.heads; ++head) {
        float* query = buffer(attention.queries).row(row) + head * dim;
        normalise(query, dim, attention.query_norm);
        rotate(query, attention, pairs, rotations);
      }
      for (int head = 0; attention.stores && head < shape.kv_heads; ++head) {
        float* key = buffer(attention.keys).row(row) + head * dim;
        normalise(key, dim, attention.key_norm);
        rotate(key, attention, pairs, rotations);
        float* slot = pages.slot(blocks, attention, batch().positions[row], head);
        std::copy_n(key, dim, slot);
        const BufferId values = pages.shape.is_latent ? attention.keys : attention.values;
        std::copy_n(buffer(values).row(row) + head * dim, dim, slot + dim);
      }
    });
    for (size_t i = 0; attention.stores && i < batch().trunks.size(); ++i) {
      const Batch::Sequence& branch = batch().branches()[i];
      const BlockId* from = batch().table(batch().sequences[batch().trunks[i]], attention.group);
      const BlockId* to = batch().table(branch, attention.group);
      const int end = batch().positions[branch.first_row];
      for (int position = end - end % kBlockTokens; position < end; ++position) {
        std::copy_n(pages.slot(from, attention, position, 0), 2 * shape.kv_heads * dim,
                    pages.slot(to, attention, position, 0));
      }
    }
  }

  void attend(const Attention& attention, bool /*logit_rows_only*/, BufferId output) override {
    const HeadLayout shape = cache(attention).shape.layout(attention.layout);
    const int dim = shape.head_dim;
    const double factor = attention.scale != 0 ? attention.scale : 1 / std::sqrt(dim);
    for_each_row(attention.group, [&](const BlockId* blocks, int row) {
      const int end = batch().last_seen(row, attention.ahead) + 1;
      const int first =
          attention.window != 0 ? std::max(0, batch().positions[row] + 1 - attention.window) : 0;
      const std::span weights(weights_.data(), end - first);
      for (int head = 0; head < shape.heads; ++head) {
        const auto slot = [&](size_t index) {
          return cache(attention).slot(blocks, attention, first + index,
                                       head / (shape.heads / shape.kv_heads));
        };
        const float* query = buffer(attention.queries).row(row) + head * dim;
        for (size_t i = 0; i < weights.size(); ++i) {
          weights[i] = soft_cap(dot(query, slot(i), dim) * factor, attention.softcap);
        }
        weights_[weights.size()] = attention.sinks ? vector(*attention.sinks)[head] : -INFINITY;
        softmax({weights_.data(), weights.size() + 1});
        for (int d = 0; d < dim; ++d) {
          double sum = 0;
          for (size_t i = 0; i < weights.size(); ++i) sum += weights[i] * slot(i)[dim + d];
          if (attention.gates) sum *= sigmoid(buffer(*attention.gates).row(row)[head * dim + d]);
          buffer(output).row(row)[head * dim + d] = static_cast<float>(sum);
        }
      }
    });
  }

 private:
  struct KvCache {
    AttentionShape shape;
    float* data;
    Recurrence recurrence;
    size_t floats_per_block = block_floats(shape);

    /// A key, followed by its value.
    float* slot(const BlockId* blocks, const Attention& op, size_t position, int head) const {
      const HeadLayout layout = shape.layout(op.layout);
      const size_t layer = position % kBlockTokens * layout.layers + op.layer;
      return data + blocks[position / kBlockTokens] * floats_per_block +
             (layer * layout.kv_heads + head) * 2 * layout.head_dim;
    }
  };

  struct Mixture {
    Routing routing;
    int first;
    std::vector<Expert> held;
  };

  static size_t block_floats(const AttentionShape& shape) {
    size_t most = 0;
    for (int index = 0; index < shape.layouts(); ++index) {
      const HeadLayout layout = shape.layout(index);
      most = std::max(most, size_t{2} * layout.layers * layout.kv_heads * layout.head_dim);
    }
    return most * kBlockTokens;
  }

  const Buffer& matrix(MatrixId id) const { return matrices_[static_cast<int>(id)]; }

  const KvCache& cache(const Attention& attention) const {
    return caches_[static_cast<int>(attention.cache)];
  }

  template <typename Visit>
  void for_each_row(int group, const Visit& visit) const {
    for (const Batch::Sequence& sequence : batch().sequences) {
      for (int i = 0; i < sequence.row_count; ++i) {
        visit(batch().table(sequence, group), sequence.first_row + i);
      }
    }
  }

  Recurrence::Layer inputs_of(const Convolution& layer) const {
    return {.index = layer.layer,
            .channels = buffer(layer.channels).data,
            .convolution = vector(layer.taps).data(),
            .convolution_bias = values_of(layer.bias).data()};
  }

  void advance(KvCacheId id, const Recurrence::Layer& inputs, BufferId output) {
    for (const Batch::Sequence& sequence : batch().sequences) {
      caches_[static_cast<int>(id)].recurrence.advance(batch(), sequence, inputs,
                                                       buffer(output).data);
    }
  }

  static float inverse_size(const float* values, int count, float epsilon) {
    return 1 / std::sqrt(dot(values, values, count) / static_cast<float>(count) + epsilon);
  }

  void normalise(float* values, int count, const std::optional<Norm>& norm) const {
    if (!norm) return;
    if (norm->bias) {
      const double mean = std::accumulate(values, values + count, 0.0) / count;
      for (int i = 0; i < count; ++i) values[i] = static_cast<float>(values[i] - mean);
    }
    const float factor = inverse_size(values, count, norm->epsilon);
    for (int i = 0; i < count; ++i) {
      values[i] = values[i] * factor * vector(norm->weight)[i];
      if (norm->bias) values[i] += vector(*norm->bias)[i];
    }
  }

  static void rotate(float* head, const Attention& op, int pairs, const float* rotations) {
    for (int i = 0; i < pairs; ++i) {
      float* first = head + op.first_rotated + (op.adjacent_pairs ? 2 * i : i);
      float* second = first + (op.adjacent_pairs ? 1 : pairs);
      const float x = *first;
      *first = x * rotations[i] - *second * rotations[pairs + i];
      *second = *second * rotations[i] + x * rotations[pairs + i];
    }
  }

  void load_input(const LinearInput& input, int row) {
    const Buffer& source = buffer(input.buffer);
    std::copy_n(source.row(input.first_row + row), source.width, input_.data());
    normalise(input_.data(), source.width, input.norm);
  }

  void shrink_input(int row, const Linear& linear, LowRankTerm& term) const {
    term.shrink(term_of(row, linear.weight, Adapter::Use::product), input_.data(),
                matrix(linear.weight).width);
  }

  float project(const Linear& linear, int output, Activation activation = Activation::none,
                const LowRankTerm* term = nullptr) const {
    const Buffer& weight = matrix(linear.weight);
    float bias = linear.bias ? vector(*linear.bias)[output] : 0;
    if (term != nullptr) bias = term->added_to(bias, output);
    return static_cast<float>(
        activate(activation, dot(weight.row(output), input_.data(), weight.width) + bias));
  }

  void project_gated(const GatedLinear& layer, int count, float* output,
                     const LowRankTerm* gate_term = nullptr,
                     const LowRankTerm* up_term = nullptr) const {
    for (int i = 0; i < count; ++i) {
      output[i] = static_cast<float>(
          activate_gated(layer.activation, project(layer.gate, i, Activation::none, gate_term),
                         project(layer.up, i, Activation::none, up_term)));
    }
  }

  /// Of the loaded input.
  void add_expert(const Expert& expert, const ExpertShape& shape, double weight,
                  std::span<float> sums) {
    const Buffer& down = matrix(expert.down);
    const Linear up = {expert.up, expert.up_bias};
    if (shape.gated) {
      project_gated({{expert.gate, expert.gate_bias}, up, shape.activation}, down.width,
                    inner_.data());
    } else {
      for (int i = 0; i < down.width; ++i) inner_[i] = project(up, i, shape.activation);
    }
    for (int i = 0; i < std::ssize(sums); ++i) {
      const float bias = expert.down_bias ? vector(*expert.down_bias)[i] : 0;
      sums[i] += static_cast<float>(weight * (dot(down.row(i), inner_.data(), down.width) + bias));
    }
  }

  std::vector<Buffer> matrices_;
  std::vector<Mixture> mixtures_;
  std::vector<KvCache> caches_;
  std::vector<float> input_;
  LowRankTerm term_;
  LowRankTerm gate_term_;
  std::vector<float> inner_;
  std::vector<float> router_logits_;
  std::vector<double> weights_;  ///< Of positions, and then of the sink.
};

}  // namespace
}  // namespace tokenmill::reference

namespace tokenmill {

std::unique_ptr<Backend> make_reference_backend() {
  return std::make_unique<reference::ReferenceBackend>();
}

}  // namespace tokenmill
