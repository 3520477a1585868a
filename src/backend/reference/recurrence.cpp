#include "backend/reference/recurrence.h"

#include "backend/reference/plain_math.h"
#include "backend/state_ring.h"

namespace tokenmill::reference {
namespace {

size_t matrix_floats(const RecurrentShape& shape) {
  return static_cast<size_t>(shape.value_heads) * shape.key_dim * shape.value_dim;
}

int input_floats(const RecurrentShape& shape) {
  return shape.channels() + 2 * shape.value_heads;
}

size_t layer_floats(const RecurrentShape& shape) {
  return matrix_floats(shape) + static_cast<size_t>(ring_positions(shape)) * input_floats(shape);
}

}  // namespace

size_t Recurrence::state_floats(const AttentionShape& shape) {
  return shape.recurrent_layers * layer_floats(shape.recurrent);
}

Recurrence::Recurrence(const RecurrentShape& shape, float* blocks, size_t block_floats)
    : shape_(shape),
      blocks_(blocks),
      block_floats_(block_floats),
      matrices_(matrix_floats(shape)),
      inputs_(static_cast<size_t>(shape.conv_width) * input_floats(shape)),
      convolved_(shape.channels()) {}

void Recurrence::advance(const Batch& batch, const Batch::Sequence& sequence, const Layer& layer,
                         float* output) {
  const Batch::State& state = sequence.state;
  const int first = batch.positions[sequence.first_row];
  const int end = first + sequence.row_count;
  const int width = input_floats(shape_);
  const int channels = shape_.channels();
  const int heads = shape_.value_heads;
  const auto row_of = [&](int position) -> size_t { return sequence.first_row + position - first; };
  const auto stored = [&](int list, size_t index) -> float& {
    index += layer.index * layer_floats(shape_);
    const size_t block = batch.blocks[list + index / block_floats_];
    return blocks_[block * block_floats_ + index % block_floats_];
  };
  const auto in_ring = [&](int list, int position, int i) -> float& {
    return stored(list, matrices_.size() + position % ring_positions(shape_) * width + i);
  };
  const auto input = [&](int position, int i) {
    if (position < 0) return 0.0F;
    if (position < first) return in_ring(state.source, position, i);
    if (i < channels) return layer.channels[row_of(position) * channels + i];
    const float* per_head = i < channels + heads ? layer.strengths : layer.decays;
    return per_head == nullptr ? 0 : per_head[row_of(position) * heads + (i - channels) % heads];
  };

  for (size_t i = 0; i < matrices_.size(); ++i) {
    matrices_[i] = first == 0 ? 0 : stored(state.source, i);
  }
  for (int position = state.folded;; ++position) {
    if (position == state.fold_to) {
      for (size_t i = 0; i < matrices_.size(); ++i) stored(state.target, i) = matrices_[i];
    }
    if (position == end) break;
    for (int i = 0; i < shape_.conv_width * width; ++i) {
      inputs_[i] = input(position + 1 - shape_.conv_width + i / width, i % width);
    }
    convolve(layer);
    for (int head = 0; head < heads; ++head) {
      update(layer, head,
             position < first ? nullptr
                              : output + (row_of(position) * heads + head) * shape_.value_dim);
    }
  }
  for (int position = std::max(0, state.fold_to + 1 - shape_.conv_width); position < end;
       ++position) {
    for (int i = 0; i < width; ++i) in_ring(state.target, position, i) = input(position, i);
  }
}

void Recurrence::convolve(const Layer& layer) {
  for (int channel = 0; channel < shape_.channels(); ++channel) {
    double sum = layer.convolution_bias != nullptr ? layer.convolution_bias[channel] : 0;
    for (int tap = 0; tap < shape_.conv_width; ++tap) {
      sum += static_cast<double>(inputs_[tap * input_floats(shape_) + channel]) *
             layer.convolution[channel * shape_.conv_width + tap];
    }
    const bool is_plain = shape_.kind == RecurrentShape::Kind::convolution;
    convolved_[channel] = static_cast<float>(is_plain ? sum : activate(Activation::silu, sum));
  }
  if (shape_.kind != RecurrentShape::Kind::delta_rule) return;
  const int dim = shape_.key_dim;
  for (int head = 0; head < 2 * shape_.key_heads; ++head) {
    float* values = &convolved_[head * dim];
    const bool is_query = head < shape_.key_heads;
    const double length = std::sqrt((dot(values, values, dim) + 1e-6) * (is_query ? dim : 1));
    for (int i = 0; i < dim; ++i) values[i] = static_cast<float>(values[i] / length);
  }
}

void Recurrence::update(const Layer& layer, int head, float* output) {
  const int key_dim = shape_.key_dim;
  const int value_dim = shape_.value_dim;
  const int key_head =
      shape_.tiled_heads ? head % shape_.key_heads : head / (shape_.value_heads / shape_.key_heads);
  const float* value = &convolved_[shape_.first_value() + head * value_dim];
  if (shape_.kind == RecurrentShape::Kind::convolution) {
    if (output != nullptr) std::copy_n(value, value_dim, output);
    return;
  }
  const bool is_mamba = shape_.kind == RecurrentShape::Kind::mamba2;
  const float* query = &convolved_[shape_.first_query() + key_head * key_dim];
  const float* key = &convolved_[shape_.first_key() + key_head * key_dim];
  const float* strengths = &inputs_[inputs_.size() - 2 * shape_.value_heads];
  const double step = strengths[shape_.value_heads + head] + layer.decay_biases[head];
  const double softplus = std::max(step, 0.0) + std::log1p(std::exp(-std::abs(step)));
  const double decay = std::exp(layer.decay_rates[head] * softplus);
  for (int j = 0; j < value_dim; ++j) {
    float* column = &matrices_[static_cast<size_t>(head) * key_dim * value_dim + j];
    double recalled = 0;
    for (int i = 0; i < key_dim; ++i) recalled += decay * column[i * value_dim] * key[i];
    const double change =
        is_mamba ? value[j] * softplus : (value[j] - recalled) * sigmoid(strengths[head]);
    double answer = is_mamba ? double{layer.skips[head]} * value[j] : 0;
    for (int i = 0; i < key_dim; ++i) {
      float& entry = column[i * value_dim];
      entry = static_cast<float>(decay * entry + key[i] * change);
      answer += static_cast<double>(entry) * query[i];
    }
    if (output != nullptr) output[j] = static_cast<float>(answer);
  }
}

}  // namespace tokenmill::reference
