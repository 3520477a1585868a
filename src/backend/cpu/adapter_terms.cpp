#include "backend/cpu/adapter_terms.h"

#include <algorithm>
#include <functional>

namespace tokenmill::cpu {
namespace {

static_assert(LowRank::kPanelRows == kPanelOutputs);

size_t shrunk_floats(int rows) {
  return size_t{kMaxLinearOutputs} * rows * kMaxAdapterRank;
}

size_t gathered_floats(std::span<const PackedMatrix> matrices) {
  return size_t{kLowRankRows} * round_up(widest_input(matrices), 2);
}

int rank_panels(const LowRank* term) {
  return term != nullptr ? ceil_div(term->rank, kPanelOutputs) : 0;
}

LowRankProduct times_b(const LowRank& term, const PanelTile& tile, const float* shrunk, int stride,
                       int rows) {
  const ptrdiff_t panel = ptrdiff_t{term.rank} * kPanelOutputs;
  return {
      term.b + tile.first * panel, tile.step * panel, tile.count, term.rank, shrunk, stride, rows};
}

}  // namespace

size_t AdapterTerms::scratch_bytes(std::span<const PackedMatrix> matrices, int rows) const {
  return sizeof(float) * (shrunk_floats(rows) + workers_ * gathered_floats(matrices));
}

void AdapterTerms::reserve(std::span<const PackedMatrix> matrices, int rows, Arena& arena) {
  shrunk_ = arena.allocate<float>(shrunk_floats(rows));
  for (int worker = 0; worker < workers_; ++worker) {
    gathered_.push_back(arena.allocate<float>(gathered_floats(matrices)));
  }
  order_.reserve(rows);
  groups_.reserve(rows);
  tiles_.reserve(rows);
}

void AdapterTerms::set_rows(std::span<const Adapter* const> adapters) {
  order_.clear();
  groups_.clear();
  tiles_.clear();
  for (int row = 0; row < std::ssize(adapters); ++row) {
    if (adapters[row] != nullptr) order_.push_back(row);
  }
  std::ranges::sort(order_, [&](int a, int b) {
    return adapters[a] != adapters[b] ? std::less()(adapters[a], adapters[b]) : a < b;
  });
  for (int entry = 0; entry < std::ssize(order_); ++entry) {
    const Adapter* adapter = adapters[order_[entry]];
    if (groups_.empty() || groups_.back().adapter != adapter) {
      groups_.push_back({adapter, entry, entry});
    }
    ++groups_.back().end;
  }
  for (const auto& [adapter, first, end] : groups_) {
    for (int left = ceil_div(end - first, kLowRankRows), start = first; left > 0; --left) {
      tiles_.push_back({adapter, start, start + ceil_div(end - start, left)});
      start = tiles_.back().end;
    }
  }
}

const LowRank* AdapterTerms::term_of(const Group& group, int operand) const {
  return group.adapter->find(matrices_[operand], Adapter::Use::product);
}

float* AdapterTerms::shrunk(int operand, int entry) const {
  return shrunk_ + (operand * order_.size() + entry) * shrunk_stride_;
}

int AdapterTerms::begin(const ProductInput& input, int width, std::span<const MatrixId> matrices) {
  if (groups_.empty()) return 0;
  input_ = input;
  width_ = width;
  operands_ = static_cast<int>(matrices.size());
  std::ranges::copy(matrices, matrices_.begin());
  int most_panels = 0;
  for (const Group& group : groups_) {
    for (int operand = 0; operand < operands_; ++operand) {
      most_panels = std::max(most_panels, rank_panels(term_of(group, operand)));
    }
  }
  shrunk_stride_ = most_panels * kPanelOutputs;
  const auto tiles = static_cast<int>(tiles_.size());
  shares_ = std::min(ceil_div(workers_, tiles), most_panels * operands_);
  return tiles * shares_;
}

const float* AdapterTerms::gather(const Group& tile, int worker) const {
  float* room = gathered_[worker];
  for (int entry = tile.first; entry < tile.end; ++entry, room += round_up(width_, 2)) {
    const float* values = input_.values + static_cast<size_t>(order_[entry]) * width_;
    if (input_.norm.weight != nullptr) {
      kernels_.normalise(values, width_, input_.norm, room);
    } else {
      std::copy_n(values, width_, room);
    }
    if (width_ % 2 != 0) room[width_] = 0;
  }
  return gathered_[worker];
}

void AdapterTerms::shrink(int task, int worker) const {
  const Group& tile = tiles_[task / shares_];
  int panels = 0;
  for (int operand = 0; operand < operands_; ++operand) {
    panels += rank_panels(term_of(tile, operand));
  }
  // This task's share of them, counted from the operand at hand.
  int first = panels * (task % shares_) / shares_;
  int end = panels * (task % shares_ + 1) / shares_;
  if (first == end) return;
  const float* inputs = gather(tile, worker);
  for (int operand = 0; end > 0; ++operand) {
    const LowRank* term = term_of(tile, operand);
    const int own = rank_panels(term);
    if (first < own) {
      const ptrdiff_t panel = ptrdiff_t{term->inputs} * kPanelOutputs;
      kernels_.shrink({term->a + first * panel, panel, std::min(end, own) - first, term->inputs,
                       inputs, term->inputs, tile.end - tile.first},
                      term->scale, shrunk(operand, tile.first) + first * kPanelOutputs,
                      shrunk_stride_);
    }
    first = std::max(0, first - own);
    end -= own;
  }
}

void AdapterTerms::expand(int operand, int first_row, int rows, const PanelTile& tile,
                          float* sums) const {
  for (const Group& group : groups_) {
    const LowRank* term = term_of(group, operand);
    if (term == nullptr) continue;
    const int32_t* first = order_.data() + group.first;
    const int32_t* end = order_.data() + group.end;
    if (rows < input_.rows) {
      first = std::lower_bound(first, end, first_row);
      end = std::lower_bound(first, end, first_row + rows);
    }
    kernels_.expand(times_b(*term, tile, shrunk(operand, static_cast<int>(first - order_.data())),
                            shrunk_stride_, static_cast<int>(end - first)),
                    {sums, rows, first_row, first});
  }
}

void AdapterTerms::add_lookup(const LowRank& term, TokenId token, float* output) const {
  std::array<float, kMaxAdapterRank> column{};
  for (int i = 0; i < term.rank; ++i) column[i] = term.a_at(i, token) * term.scale;
  const int32_t only_row = 0;
  for (int first = 0; first < term.outputs; first += kPanelOutputs) {
    alignas(64) std::array<float, kPanelOutputs> sums{};
    kernels_.expand(times_b(term, {first / kPanelOutputs, 1, 1}, column.data(), 0, 1),
                    {sums.data(), 1, 0, &only_row});
    kernels_.store(sums.data(), true,
                   {output + first, 0, 1, std::min(kPanelOutputs, term.outputs - first)});
  }
}

}  // namespace tokenmill::cpu
