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

size_t TensorGroup::workspace_bytes(int rows) const {
  return sizeof(float) * rows * width_ * (backend_.accelerator() != nullptr ? ranks_ : 1);
}

void TensorGroup::reserve(int rows, Batch batch) {
  own_tokens_ = std::move(batch);
  if (backend_.accelerator() == nullptr) {
    host_sum_.emplace(channel_, first_rank_, ranks_, static_cast<size_t>(rows) * width_);
    return;
  }
  gathered_ = backend_.allocate_buffer(rows * ranks_, width_);
  backend_.accelerator()->submit();  // Makes its device current.
  nccl_.emplace(channel_, first_rank_, ranks_);
}

void TensorGroup::embed(const Batch& batch, MatrixId table, Slice tokens, BufferId output) {
  own_tokens_ = batch;
  for (TokenId& token : own_tokens_.tokens) {
    token = tokens.contains(token) ? token - tokens.first : 0;
  }
  backend_.begin_step(own_tokens_);
  backend_.embed(table, output);
  const std::span<float> rows = backend_.read(output, batch.rows());
  for (int row = 0; row < batch.rows(); ++row) {
    if (tokens.contains(batch.tokens[row])) continue;
    std::ranges::fill(rows.subspan(static_cast<size_t>(row) * width_, width_), 0.0F);
  }
  if (nccl_) backend_.write(output, rows);
  backend_.begin_step(batch);
  sum(output, batch.rows());
}

void TensorGroup::sum(BufferId part, int rows) {
  if (rows == 0) return;
  // Without an accelerator, read() shows the buffer itself.
  if (host_sum_) return host_sum_->run(backend_.read(part, rows));
  Accelerator& device = *backend_.accelerator();
  nccl_->gather(device.address(part), static_cast<size_t>(rows) * width_, device.address(gathered_),
                device.submit());
  backend_.scale(part, rows, 0, 0);
  for (int member = 0; member < ranks_; ++member) {
    backend_.add({"sum over ranks", gathered_, member * rows, rows}, 1, part);
  }
}

void TensorGroup::copy_from_first(BufferId id, int rows) {
  // Adding -0 changes no bit, not even a zero's sign.
  if (!is_first()) std::ranges::fill(backend_.read(id, rows), -0.0F);
  sum(id, rows);
}

}  // namespace tokenmill
