#include "model/encoder/packed_batch.h"

#include <algorithm>

namespace tokenmill {

int PackedBatch::add(std::span<const TokenId> tokens) {
  const int first = add(static_cast<int>(tokens.size()));
  std::ranges::copy(tokens, batch_.tokens.begin() + first);
  return first;
}

int PackedBatch::add(int rows) {
  const int first = batch_.rows();
  const auto first_block = static_cast<BlockId>(batch_.blocks.size());
  batch_.sequences.push_back({first, rows, first_block});
  batch_.tokens.resize(first + rows);
  batch_.horizons.resize(first + rows, rows - 1);
  for (int position = 0; position < rows; ++position) batch_.positions.push_back(position);
  for (int block = 0; block < blocks_for(rows); ++block)
    batch_.blocks.push_back(first_block + block);
  return first;
}

}  // namespace tokenmill
