#include "model/parallel/follower.h"

#include <optional>
#include <string_view>

#include "backend/accelerator.h"
#include "backend/collectives.h"
#include "model/batch_parts.h"
#include "model/parallel/rank.h"

namespace tokenmill {
namespace {

class Follower {
 public:
  Follower(Communicator& channel, int threads) : channel_(channel), pool_(threads) {}

  /// A failure is reported, not thrown: rank 0 may go on with its other models.
  void load(const LocateModel& locate) {
    const auto order = receive_value<LoadOrder>(channel_, 0);
    LoadReport report;
    try {
      report = rank_.emplace(locate(order.path.data()), order.options, pool_, channel_).report();
    } catch (const std::exception& error) {
      std::string_view(error.what()).copy(report.error.data(), report.error.size() - 1);
    }
    send_value(channel_, 0, report);
  }

  /// False once the model is unloaded.
  bool obey() {
    const auto order = receive_value<Order>(channel_, 0);
    switch (order.kind) {
      case Order::Kind::measure_free:
        send_value(channel_, 0, rank_->free_bytes());
        break;
      case Order::Kind::measure_workspace:
        send_value(channel_, 0, rank_->workspace_bytes(order.limits));
        break;
      case Order::Kind::measure_host:
        send_value(channel_, 0, rank_->host_memory());
        break;
      case Order::Kind::release:
        release(order.count);
        break;
      case Order::Kind::reserve:
        reserve(order.limits, order.count);
        break;
      case Order::Kind::locate_blocks:
        send_value(channel_, 0, rank_->decoder().block_memory().front());
        break;
      case Order::Kind::synchronize:
        send_value(channel_, 0, true);
        break;
      case Order::Kind::forward:
        forward(order.count);
        break;
      case Order::Kind::logits:
        send_logits(order.first, order.count);
        break;
      case Order::Kind::queue_logits:
        rank_->queue_logits(order.first, order.count);
        watch_device();
        break;
      case Order::Kind::close:
        return false;
    }
    return true;
  }

 private:
  void reserve(const ModelLimits& limits, int state_blocks) {
    const CacheLayout layout{rank_->decoder().cache_layout().windows, state_blocks};
    std::vector<int> slices(rank_->sizes().tensor);
    channel_.receive(0, as_writable_bytes(std::span(slices)));
    channel_.wait();
    rank_->reserve(limits, layout, slices);
    batch_ = batch_with_room(limits, layout);
    encoded_.reserve(encoded_capacity(batch_));
    released_.reserve(limits.kv_blocks / 2 + 1);
  }

  void release(int ranges) {
    released_.resize(ranges);
    channel_.receive(0, as_writable_bytes(std::span(released_)));
    channel_.wait();
    rank_->decoder().release_blocks(released_);
  }

  void forward(int values) {
    encoded_.resize(values);
    channel_.receive(0, as_writable_bytes(std::span(encoded_)));
    channel_.wait();
    decode_batch(encoded_, batch_);
    rank_->forward(batch_);
    if (batch_.logit_rows.empty()) watch_device();
  }

  /// At a step's end. If this device failed unnoticed, the others would wait for it for ever.
  void watch_device() {
    if (Accelerator* device = rank_->decoder().accelerator()) device->collectives().wait();
  }

  /// A message for each row, so that rank 0 can receive it where it belongs.
  void send_logits(int first, int count) {
    const std::span<const float> logits = rank_->decoder().logits(first, count);
    const size_t width = rank_->decoder().weights().shard.vocabulary.count;
    for (int row = 0; row < count; ++row) {
      channel_.send(0, as_bytes(logits.subspan(row * width, width)));
    }
    channel_.wait();
  }

  Communicator& channel_;
  ThreadPool pool_;
  std::optional<Rank> rank_;
  Batch batch_;
  std::vector<int32_t> encoded_;
  std::vector<BlockRange> released_;
};

}  // namespace

void follow_model(Communicator& channel, int threads, const LocateModel& locate) {
  Follower follower(channel, threads);
  try {
    follower.load(locate);
    while (follower.obey()) continue;
  } catch (const std::exception& error) {
    // Before the shard is freed, which on a GPU waits for sums that the others are part of.
    channel.abort(error.what());
  }
}

}  // namespace tokenmill
