#include "model/batch_parts.h"

#include <algorithm>
#include <cstring>

#include "scheduler/sequence.h"

namespace tokenmill {
namespace {

template <typename AnyBatch, typename Visit>
void for_each_list(AnyBatch& batch, const Visit& visit) {
  visit(batch.tokens);
  visit(batch.positions);
  visit(batch.sequences);
  visit(batch.blocks);
  visit(batch.logit_rows);
  visit(batch.horizons);
  visit(batch.given_rows);
  visit(batch.rotary_positions);
}

template <typename Item>
size_t words_for(const std::vector<Item>& /*list*/, size_t items) {
  constexpr size_t kWordBytes = 4;
  static_assert(sizeof(Item) % kWordBytes == 0);
  return items * sizeof(Item) / kWordBytes;
}

/// Returns where they start.
int32_t append_blocks(const BlockId* blocks, int count, Batch& part) {
  const auto start = static_cast<int32_t>(part.blocks.size());
  part.blocks.insert(part.blocks.end(), blocks, blocks + count);
  return start;
}

/// For the sequence's positions [first, end). A later part goes on from the state that the one
/// before it wrote.
Batch::State cut_state(const Batch& batch, const Batch::Sequence& sequence, int state_blocks,
                       Slice positions, Batch& part) {
  const Batch::State& whole = sequence.state;
  const bool starts = positions.first == batch.positions[sequence.first_row];
  Batch::State state;
  state.target = append_blocks(&batch.blocks[whole.target], state_blocks, part);
  state.source = state.target;
  if (starts && positions.first > 0 && whole.source != whole.target) {
    state.source = append_blocks(&batch.blocks[whole.source], state_blocks, part);
  }
  state.folded = starts ? whole.folded : std::min(whole.fold_to, positions.first);
  state.fold_to = std::min(whole.fold_to, positions.end());
  return state;
}

}  // namespace

Batch batch_with_room(const ModelLimits& limits, const CacheLayout& layout) {
  Batch batch;
  reserve_batch(batch, limits.rows, limits.sequences, limits.context, layout);
  return batch;
}

int next_cut(const Batch& batch, int row) {
  for (const Batch::GivenRows& given : batch.given_rows) {
    const int end = given.first_row + given.row_count;
    if (given.first_row < row && row < end) return end;
  }
  return row;
}

void cut_batch(const Batch& batch, const CacheLayout& layout, Slice rows, Batch& part) {
  part.clear();
  part.tokens.assign(batch.tokens.begin() + rows.first, batch.tokens.begin() + rows.end());
  part.positions.assign(batch.positions.begin() + rows.first, batch.positions.begin() + rows.end());
  for (const int32_t row : batch.logit_rows) {
    if (rows.contains(row)) part.logit_rows.push_back(row - rows.first);
  }
  for (const auto& [row, axes] : batch.rotary_positions) {
    if (rows.contains(row)) part.rotary_positions.push_back({row - rows.first, axes});
  }
  for (const Batch::GivenRows& given : batch.given_rows) {
    if (!rows.contains(given.first_row)) continue;
    part.given_rows.push_back({given.first_row - rows.first, given.row_count, given.values});
  }
  if (!batch.horizons.empty()) {
    part.horizons.assign(batch.horizons.begin() + rows.first, batch.horizons.begin() + rows.end());
  }
  for (const Batch::Sequence& sequence : batch.sequences) {
    const int first = std::max(rows.first, sequence.first_row);
    const int count = std::min(rows.end(), sequence.first_row + sequence.row_count) - first;
    if (count <= 0) continue;
    const Slice positions{batch.positions[first], count};
    Batch::Sequence piece{first - rows.first, count, static_cast<int32_t>(part.blocks.size())};
    for (int group = 0; group < std::ssize(layout.windows); ++group) {
      append_blocks(batch.table(sequence, group), blocks_for(positions.end()), part);
    }
    if (layout.state_blocks > 0) {
      piece.state = cut_state(batch, sequence, layout.state_blocks, positions, part);
    }
    part.sequences.push_back(piece);
  }
}

size_t encoded_capacity(const Batch& batch) {
  size_t words = 0;
  for_each_list(batch, [&](const auto& list) { words += 1 + words_for(list, list.capacity()); });
  return words;
}

void encode_batch(const Batch& batch, std::vector<int32_t>& encoded) {
  encoded.clear();
  for_each_list(batch, [&](const auto& list) {
    encoded.push_back(static_cast<int32_t>(list.size()));
    if (list.empty()) return;
    const size_t start = encoded.size();
    encoded.resize(start + words_for(list, list.size()));
    std::memcpy(&encoded[start], list.data(), std::span(list).size_bytes());
  });
}

void decode_batch(std::span<const int32_t> encoded, Batch& batch) {
  for_each_list(batch, [&](auto& list) {
    list.resize(encoded[0]);
    const std::span<std::byte> target = as_writable_bytes(std::span(list));
    std::ranges::copy(as_bytes(encoded.subspan(1)).first(target.size()), target.begin());
    encoded = encoded.subspan(1 + words_for(list, list.size()));
  });
}

}  // namespace tokenmill
