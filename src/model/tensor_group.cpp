#include "model/tensor_group.h"

#include <algorithm>

#include "backend/accelerator.h"

namespace tokenmill {

TensorGroup::TensorGroup(Communicator& channel, ParallelSizes sizes, Backend& backend, int width)
    : channel_(channel),
      backend_(backend),
      first_rank_(sizes.stage_of(channel.placement().rank) * sizes.tensor),
      ranks_(sizes.tensor),
      width_(width) {}

TensorGroup::~TensorGroup() {
  if (nccl_) backend_.accelerator()->collectives().leave();
}

size_t TensorGroup::workspace_bytes(int rows) const {
  return sizeof(float) * rows * width_ * (backend_.accelerator() != nullptr ? ranks_ : 1);
}

void TensorGroup::reserve(int rows, Batch batch) {
  own_tokens_ = std::move(batch);
  if (backend_.accelerator() == nullptr) {
    host_sum_.emplace(channel_, first_rank_, ranks_, static_cast<size_t>(rows) * width_);
    return;
  }
  is_own_.reserve(rows);
  is_own_buffer_ = backend_.allocate_buffer(rows, 1);
  backend_.accelerator()->submit();  // Makes its device current.
  nccl_.emplace(channel_, first_rank_, ranks_);
  Collectives& collectives = backend_.accelerator()->collectives();
  collectives.join({&*nccl_, channel_.placement().rank - first_rank_, ranks_, rows});
  collectives.make_room(static_cast<size_t>(rows) * width_);
}

void TensorGroup::embed(const Batch& batch, MatrixId table, Slice tokens, BufferId output) {
  own_tokens_ = batch;
  for (TokenId& token : own_tokens_.tokens) {
    token = tokens.contains(token) ? token - tokens.first : 0;
  }
  backend_.begin_step(own_tokens_);
  backend_.embed(table, output);
  clear_other_rows(batch, tokens, output);
  backend_.begin_step(batch);
  sum(output, batch.rows());
}

void TensorGroup::clear_other_rows(const Batch& batch, Slice tokens, BufferId id) {
  if (nccl_) {
    is_own_.clear();
    for (const TokenId token : batch.tokens) is_own_.push_back(tokens.contains(token) ? 1 : 0);
    backend_.write(is_own_buffer_, is_own_);
    backend_.map_rows({{is_own_buffer_}, {id}, width_, 1, RowMap::Mode::scale}, batch.rows());
    return;
  }
  const std::span<float> rows = backend_.read(id, batch.rows());
  for (int row = 0; row < batch.rows(); ++row) {
    if (tokens.contains(batch.tokens[row])) continue;
    std::ranges::fill(rows.subspan(static_cast<size_t>(row) * width_, width_), 0.0F);
  }
}

void TensorGroup::sum(BufferId part, int rows) {
  if (rows == 0) return;
  // Without an accelerator, read() shows the buffer itself.
  if (host_sum_) return host_sum_->run(backend_.read(part, rows));
  Accelerator& device = *backend_.accelerator();
  device.collectives().sum(device.address(part), rows, width_);
}

void TensorGroup::copy_from_first(BufferId id, int rows) {
  // Adding -0 changes no bit, not even a zero's sign.
  if (!is_first()) std::ranges::fill(backend_.read(id, rows), -0.0F);
  sum(id, rows);
}

}  // namespace tokenmill
