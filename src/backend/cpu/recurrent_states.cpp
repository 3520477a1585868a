#include "backend/cpu/recurrent_states.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/state_ring.h"

namespace tokenmill::cpu {
namespace {

/// Positions that a panel takes at once. Their queries and keys fit in the first-level cache.
constexpr int kRunPositions = 16;
static_assert(kMaxUnfoldedRows <= kRunPositions);

using Kind = RecurrentShape::Kind;

int bundle_heads(const RecurrentShape& shape) {
  // Mamba-2 may have one key head in all, which would leave a single task.
  constexpr int kMostMambaHeads = 8;
  const int heads_per_key = shape.value_heads / shape.key_heads;
  int heads = shape.kind == Kind::mamba2 ? std::min(heads_per_key, kMostMambaHeads) : heads_per_key;
  while (heads_per_key % heads != 0) --heads;
  return heads;
}

int bundles(const RecurrentShape& shape) {
  return shape.value_heads / bundle_heads(shape);
}

int head_panels(const RecurrentShape& shape) {
  return shape.key_dim == 0 ? 0 : ceil_div(shape.value_dim, kPanelOutputs);
}

int panel_floats(const RecurrentShape& shape) {
  return std::max(shape.key_dim, 1) * kPanelOutputs;
}

int record_channels(const RecurrentShape& shape) {
  return 2 * shape.key_dim + bundle_heads(shape) * shape.value_dim;
}

/// In whole cache lines.
int record_floats(const RecurrentShape& shape) {
  return round_up(record_channels(shape) + 2 * bundle_heads(shape), 16);
}

float softplus(float input) {
  return input > 20 ? input : std::log1p(std::exp(input));
}

float decay_factor(float rate, float time_step) {
  // What is left after e^-44 is lost in the next sum anyway, and subnormals are slow.
  constexpr float kLeastExponent = -44;
  return std::exp(std::max(rate * time_step, kLeastExponent));
}

}  // namespace

size_t StateLayout::least_block_bytes(const AttentionShape& shape) {
  if (shape.recurrent_layers == 0) return 0;
  return sizeof(float) * std::max(panel_floats(shape.recurrent), record_floats(shape.recurrent));
}

StateLayout::StateLayout(const AttentionShape& shape, size_t block_bytes)
    : shape_(shape.recurrent),
      layers_(shape.recurrent_layers),
      block_panels_(static_cast<int>(block_bytes / sizeof(float) / panel_floats(shape_))),
      block_records_(static_cast<int>(block_bytes / sizeof(float) / record_floats(shape_))),
      panel_blocks_(ceil_div(layers_ * shape_.value_heads * head_panels(shape_), block_panels_)) {}

int StateLayout::blocks() const {
  return panel_blocks_ +
         ceil_div(layers_ * bundles(shape_) * ring_positions(shape_), block_records_);
}

StateLayout::Place StateLayout::panel(int layer, int value_head, int index) const {
  const int number = (layer * shape_.value_heads + value_head) * head_panels(shape_) + index;
  return {number / block_panels_, sizeof(float) * panel_floats(shape_) * (number % block_panels_)};
}

StateLayout::Place StateLayout::record(int layer, int bundle, int position) const {
  const int ring = ring_positions(shape_);
  const int number = (layer * bundles(shape_) + bundle) * ring + position % ring;
  return {panel_blocks_ + number / block_records_,
          sizeof(float) * record_floats(shape_) * (number % block_records_)};
}

class RecurrentStates::Task {
 public:
  Task(const RecurrentStates& states, const RecurrentCall& call, const Batch::Sequence& sequence,
       int bundle, const Scratch& scratch)
      : states_(states),
        shape_(states.shape_),
        call_(call),
        state_(sequence.state),
        scratch_(scratch),
        bundle_(bundle),
        members_(bundle_heads(shape_)),
        stride_(record_floats(shape_)),
        first_row_(sequence.first_row),
        first_(call.batch.positions[first_row_]),
        end_(first_ + sequence.row_count) {}

  void run() const {
    load_taps();
    for (int start = state_.folded; start < state_.fold_to; start += kRunPositions) {
      advance(start, std::min(start + kRunPositions, state_.fold_to));
    }
    if (state_.fold_to == state_.folded) copy_matrices();
    if (state_.fold_to < end_) advance(state_.fold_to, end_);
    keep_records();
  }

 private:
  /// `list` is where a state's blocks are listed in the batch.
  float* find(int list, StateLayout::Place place) const {
    const BlockMemory& memory = states_.blocks_;
    const BlockId block = call_.batch.blocks[list + place.block];
    return reinterpret_cast<float*>(memory.first + block * memory.block_bytes + place.offset);
  }

  int value_head(int member) const {
    return shape_.tiled_heads ? member * shape_.key_heads + bundle_ : bundle_ * members_ + member;
  }

  /// Panels are numbered through all of the task's value heads.
  float* panel(int list, int number) const {
    const int panels = head_panels(shape_);
    return find(list,
                states_.layout_.panel(call_.layer, value_head(number / panels), number % panels));
  }

  /// A panel that sums up the positions before `point`, once the task has got that far.
  const float* panel_at(int point, int number) const {
    if (point == 0) return states_.empty_panel_;
    return panel(point == state_.folded ? state_.source : state_.target, number);
  }

  float* record(int list, int position) const {
    return find(list, states_.layout_.record(call_.layer, bundle_, position));
  }

  size_t row_of(int position) const { return first_row_ + position - first_; }

  /// Calls `visit(first channel, place in a record, count)` for each run of the task's channels.
  template <typename Visit>
  void for_each_channel_run(const Visit& visit) const {
    const int dim = shape_.key_dim;
    const int key_head = bundle_ * members_ / (shape_.value_heads / shape_.key_heads);
    visit(shape_.first_query() + key_head * dim, 0, dim);
    visit(shape_.first_key() + key_head * dim, dim, dim);
    for (int member = 0; member < members_; ++member) {
      visit(shape_.first_value() + value_head(member) * shape_.value_dim,
            2 * dim + member * shape_.value_dim, shape_.value_dim);
    }
  }

  void load_taps() const {
    const int width = shape_.conv_width;
    for_each_channel_run([&](int channel, int place, int count) {
      for (int tap = 0; tap < width; ++tap) {
        const float* from = call_.convolution + channel * width + tap;
        float* to = scratch_.taps + tap * stride_ + place;
        for (int i = 0; i < count; ++i) to[i] = from[i * width];
      }
      float* biases = scratch_.taps + width * stride_ + place;
      for (int i = 0; i < count; ++i) {
        biases[i] = call_.convolution_bias != nullptr ? call_.convolution_bias[channel + i] : 0;
      }
    });
  }

  void load_record(int position, float* to) const {
    if (position < 0) {
      std::fill_n(to, stride_, 0.0F);
    } else if (position < first_) {
      std::copy_n(record(state_.source, position), stride_, to);
    } else {
      const size_t row = row_of(position);
      for_each_channel_run([&](int channel, int place, int count) {
        std::copy_n(call_.channels + row * shape_.channels() + channel, count, to + place);
      });
      float* strengths = to + record_channels(shape_);
      for (int member = 0; member < members_; ++member) {
        const size_t at = row * shape_.value_heads + value_head(member);
        strengths[member] = call_.strengths != nullptr ? call_.strengths[at] : 0;
        strengths[members_ + member] = call_.decays != nullptr ? call_.decays[at] : 0;
      }
    }
  }

  /// Takes every value head over a run of positions that lies on one side of the target's point.
  void advance(int start, int end) const {
    const int before = shape_.conv_width - 1;
    for (int position = start - before; position < end; ++position) {
      load_record(position, scratch_.records + (position - start + before) * stride_);
    }
    for (int i = 0; i < end - start; ++i) {
      states_.kernels_.convolve({shape_.kind, scratch_.records + i * stride_, scratch_.taps,
                                 stride_, shape_.conv_width, record_channels(shape_),
                                 shape_.key_dim, scratch_.convolved + i * stride_});
    }
    for (int member = 0; member < members_; ++member) {
      if (shape_.kind != Kind::convolution) advance_head(member, start, end);
      const int dim = shape_.value_dim;
      for (int position = std::max(start, first_); position < end; ++position) {
        const size_t at = (row_of(position) * shape_.value_heads + value_head(member)) * dim;
        const int step = position - start;
        const float* result = shape_.kind == Kind::convolution
                                  ? scratch_.convolved + step * stride_ + member * dim
                                  : scratch_.outputs + step * dim;
        if (call_.gates == nullptr) {
          std::copy_n(result, dim, call_.output + at);
        } else {
          states_.kernels_.gate(result, call_.gates + at, dim, call_.output_norm,
                                call_.output + at);
        }
      }
    }
  }

  void advance_head(int member, int start, int end) const {
    const int head = value_head(member);
    const bool is_mamba = shape_.kind == Kind::mamba2;
    std::array<RecurrentStep, kRunPositions> steps;
    for (int i = 0; i < end - start; ++i) {
      const float* query = scratch_.convolved + i * stride_;
      const float* strength = scratch_.records + (shape_.conv_width - 1 + i) * stride_ +
                              record_channels(shape_) + member;
      const float time_step = softplus(strength[members_] + call_.decay_biases[head]);
      steps[i] = {.query = query,
                  .key = query + shape_.key_dim,
                  .value = query + 2 * shape_.key_dim + member * shape_.value_dim,
                  .output = scratch_.outputs + i * shape_.value_dim,
                  .decay = decay_factor(call_.decay_rates[head], time_step),
                  .strength = is_mamba ? time_step : 1 / (1 + std::exp(-strength[0])),
                  .skip = is_mamba ? call_.skips[head] : 0};
    }
    const int panels = head_panels(shape_);
    for (int index = 0; index < panels; ++index) {
      const int number = member * panels + index;
      const int column = index * kPanelOutputs;
      (is_mamba ? states_.kernels_.advance_mamba : states_.kernels_.advance_delta_rule)(
          {.source = panel_at(start, number),
           .target = start < state_.fold_to ? panel(state_.target, number) : scratch_.panel,
           .upcoming = panel_at(start, std::min(number + 1, members_ * panels - 1)),
           .key_dim = shape_.key_dim,
           .first_column = column,
           .columns = shape_.value_dim - column},
          steps.data(), end - start);
    }
  }

  void copy_matrices() const {
    if (state_.folded == 0) return;
    for (int number = 0; number < members_ * head_panels(shape_); ++number) {
      const float* from = panel(state_.source, number);
      float* to = panel(state_.target, number);
      if (from != to) std::copy_n(from, panel_floats(shape_), to);
    }
  }

  /// Comes last, since in place it overwrites records that the step has read.
  void keep_records() const {
    for (int position = std::max(0, state_.fold_to - shape_.conv_width + 1); position < end_;
         ++position) {
      float* to = record(state_.target, position);
      if (position >= first_ || to != record(state_.source, position)) load_record(position, to);
    }
  }

  const RecurrentStates& states_;
  const RecurrentShape& shape_;
  const RecurrentCall& call_;
  Batch::State state_;
  Scratch scratch_;
  int bundle_;
  int members_;  ///< The bundle's heads.
  int stride_;   ///< Of records.
  int first_row_;
  int first_;  ///< The positions of the step's rows.
  int end_;
};

RecurrentStates::RecurrentStates(const AttentionShape& shape, BlockMemory blocks,
                                 const Kernels& kernels, ThreadPool& pool, Arena& arena)
    : shape_(shape.recurrent),
      layout_(shape, blocks.block_bytes),
      blocks_(blocks),
      kernels_(kernels.recurrent),
      pool_(pool),
      empty_panel_(arena.allocate<float>(panel_floats(shape_))) {
  const size_t record = record_floats(shape_);
  for (int worker = 0; worker < pool.size(); ++worker) {
    scratch_.push_back({arena.allocate<float>((shape_.conv_width + 1) * record),
                        arena.allocate<float>((shape_.conv_width - 1 + kRunPositions) * record),
                        arena.allocate<float>(kRunPositions * record),
                        arena.allocate<float>(kRunPositions * shape_.value_dim),
                        arena.allocate<float>(panel_floats(shape_))});
  }
}

void RecurrentStates::advance(const RecurrentCall& call) {
  const std::vector<Batch::Sequence>& sequences = call.batch.sequences;
  const int each = bundles(shape_);
  pool_.run(static_cast<int>(sequences.size()) * each, [&](int task, int worker) {
    Task(*this, call, sequences[task / each], task % each, scratch_[worker]).run();
  });
}

double RecurrentStates::bytes_moved(const Batch& batch) const {
  return 2.0 * sizeof(float) * static_cast<double>(batch.sequences.size()) * shape_.value_heads *
         shape_.key_dim * shape_.value_dim;
}

double RecurrentStates::float_ops(const Batch& batch) const {
  return 1.0 * batch.rows() * state_operations(shape_);
}

}  // namespace tokenmill::cpu
