#include "model/parallel/leader.h"

#include <algorithm>
#include <exception>
#include <functional>

#include "base/affinity.h"
#include "base/error.h"
#include "base/log.h"
#include "base/numa.h"
#include "comm/thread_cluster.h"
#include "model/batch_parts.h"
#include "model/parallel/follower.h"
#include "model/parallel/rank.h"
#include "model/parallel/split_accelerator.h"

namespace tokenmill {
namespace {

class ParallelModel final : public Model {
 public:
  ParallelModel(const ModelOptions& options, ThreadPool& pool) : sizes_(options.parallel) {
    channel_ = (options.cluster != nullptr ? *options.cluster : start_local_ranks(pool)).open();
  }
  ParallelModel(const ParallelModel&) = delete;
  ParallelModel& operator=(const ParallelModel&) = delete;

  ~ParallelModel() override {
    try {
      give({.kind = Order::Kind::close}, sizes_.ranks());
    } catch (const Error& error) {
      channel_->abort(error.what());
    }
  }

  void load(const LoadOrder& order, const ModelOptions& options, ThreadPool& pool) {
    for (int rank = 1; rank < sizes_.ranks(); ++rank) send_value(*channel_, rank, order);
    const ScopedAffinity on_node(processors_);
    std::exception_ptr failure;
    try {
      reports_.push_back(own_.emplace(order.path.data(), options, pool, *channel_).report());
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    for (int rank = 1; rank < sizes_.ranks(); ++rank) {
      reports_.push_back(receive_value<LoadReport>(*channel_, rank));
    }
    if (failure) std::rethrow_exception(failure);
    check_reports();
    announce();
    if (Accelerator* device = own_->decoder().accelerator()) device_.emplace(*device, *channel_);
  }

  const ModelConfig& config() const override { return own_->decoder().config(); }
  size_t weight_bytes() const override { return total(&LoadReport::weight_bytes); }
  size_t paged_weight_bytes() const override { return total(&LoadReport::paged_bytes); }
  size_t kv_block_bytes() const override { return greatest(&LoadReport::kv_block_bytes); }

  /// A rank whose state is smaller uses only the first of its blocks.
  CacheLayout cache_layout() const override {
    return {own_->decoder().cache_layout().windows, greatest(&LoadReport::state_blocks)};
  }

  size_t free_bytes() const override {
    return std::ranges::min(ask({.kind = Order::Kind::measure_free}, own_->free_bytes()));
  }

  std::optional<MemoryLevel> host_memory() const override {
    give({.kind = Order::Kind::measure_host}, sizes_.ranks());
    std::optional<MemoryLevel> least = own_->host_memory();
    for (int rank = 1; rank < sizes_.ranks(); ++rank) {
      const auto level = receive_value<std::optional<MemoryLevel>>(*channel_, rank);
      if (level && (!least || level->left < least->left)) least = level;
    }
    return least;
  }

  size_t workspace_bytes(const ModelLimits& limits) const override {
    const size_t own = own_->workspace_bytes(limits) + sizeof(float) * joined_values(limits);
    return std::ranges::max(ask({Order::Kind::measure_workspace, limits}, own));
  }

  void reserve(const ModelLimits& limits) override {
    together([&] {
      const CacheLayout layout = cache_layout();
      std::vector<int> slices(sizes_.tensor);
      for (int rank = 0; rank < sizes_.tensor; ++rank) {
        slices[rank] = reports_[rank].shard.vocabulary.count;
      }
      give({.kind = Order::Kind::reserve, .limits = limits, .count = layout.state_blocks},
           sizes_.ranks(), as_bytes(std::span(slices)));
      own_->reserve(limits, layout, slices);
      encoded_.reserve(encoded_capacity(batch_with_room(limits, layout)));
      joined_.resize(joined_values(limits));
    });
  }

  void release_blocks(std::span<const BlockRange> ranges) override {
    together([&] {
      give({.kind = Order::Kind::release, .count = static_cast<int>(ranges.size())}, sizes_.ranks(),
           as_bytes(ranges));
      own_->decoder().release_blocks(ranges);
    });
  }

  std::string identity() const override {
    std::string identity = own_->decoder().identity();
    if (identity.empty() || !local_ranks_) return {};
    for (const LoadReport& report : reports_) identity += ", a rank with " + describe(report.shard);
    return identity;
  }

  std::vector<std::span<std::byte>> block_memory() const override {
    give({.kind = Order::Kind::locate_blocks}, sizes_.ranks());
    std::vector<std::span<std::byte>> parts = own_->decoder().block_memory();
    for (int rank = 1; rank < sizes_.ranks(); ++rank) {
      parts.push_back(receive_value<std::span<std::byte>>(*channel_, rank));
    }
    return parts;
  }

  void synchronize() override {
    give({.kind = Order::Kind::synchronize}, sizes_.ranks());
    for (int rank = 1; rank < sizes_.ranks(); ++rank) receive_value<bool>(*channel_, rank);
  }

  void forward(const Batch& batch) override {
    together([&] {
      encode_batch(batch, encoded_);
      give({.kind = Order::Kind::forward, .count = static_cast<int>(encoded_.size())},
           sizes_.ranks(), as_bytes(std::span(encoded_)));
      own_->forward(batch);
    });
  }

  std::span<float> logits(int first, int count) override {
    if (sizes_.tensor == 1) {
      const ScopedAffinity on_node(processors_);
      return own_->decoder().logits(first, count);
    }
    together([&] {
      give({.kind = Order::Kind::logits, .first = first, .count = count}, sizes_.tensor);
      const std::span<const float> own = own_->decoder().logits(first, count);
      for (int row = 0; row < count; ++row) {
        const std::span<float> start = joined_slice(row, 0);
        std::ranges::copy(own.subspan(row * start.size(), start.size()), start.begin());
        for (int rank = 1; rank < sizes_.tensor; ++rank) {
          channel_->receive(rank, as_writable_bytes(joined_slice(row, rank)));
        }
      }
      channel_->wait();
    });
    return std::span(joined_).first(static_cast<size_t>(count) * config().vocab_size);
  }

  Accelerator* accelerator() const override { return device_ ? &*device_ : nullptr; }
  bool can_queue_logits() const override { return device_.has_value(); }

  std::optional<BufferId> queue_logits(int first, int count) override {
    std::optional<BufferId> whole;
    together([&] {
      give({.kind = Order::Kind::queue_logits, .first = first, .count = count}, sizes_.tensor);
      whole = own_->queue_logits(first, count);
    });
    return whole;
  }

  /// Rank 0 has the whole of these rows, and the final norm.
  std::span<float> hidden_rows(int first, int count) override {
    const ScopedAffinity on_node(processors_);
    return own_->decoder().hidden_rows(first, count);
  }

 private:
  /// Each gets as many threads as rank 0 has.
  Cluster& start_local_ranks(ThreadPool& pool) {
    const RankAffinity affinity(sizes_.ranks());
    processors_ = affinity.processors(0);
    if (processors_) pool.bind_workers(*processors_);
    const auto follow = [affinity, threads = pool.size()](Communicator& channel) {
      const ScopedAffinity on_node(affinity.processors(channel.placement().rank));
      follow_model(channel, threads, std::identity());
    };
    return local_ranks_.emplace(sizes_.ranks(), follow);
  }

  /// To the ranks from 1 up to `end`.
  void give(const Order& order, int end, std::span<const std::byte> body = {}) const {
    for (int rank = 1; rank < end; ++rank) {
      channel_->send(rank, std::as_bytes(std::span(&order, 1)));
      channel_->send(rank, body);
    }
    channel_->wait();
  }

  /// Every rank's answer.
  std::vector<size_t> ask(const Order& order, size_t own) const {
    give(order, sizes_.ranks());
    std::vector<size_t> answers = {own};
    for (int rank = 1; rank < sizes_.ranks(); ++rank) {
      answers.push_back(receive_value<size_t>(*channel_, rank));
    }
    return answers;
  }

  /// Work that cannot be given up half-way, because the other ranks would wait for the rest.
  template <typename Work>
  void together(const Work& work) {
    const ScopedAffinity on_node(processors_);
    try {
      work();
    } catch (const std::exception& error) {
      channel_->abort(error.what());
      throw;
    }
  }

  size_t total(size_t LoadReport::* figure) const {
    size_t sum = 0;
    for (const LoadReport& report : reports_) sum += report.*figure;
    return sum;
  }

  template <typename Number>
  Number greatest(Number LoadReport::* figure) const {
    return *std::ranges::max_element(reports_, {}, figure).*figure;
  }

  void check_reports() const {
    for (int rank = 1; rank < sizes_.ranks(); ++rank) {
      const LoadReport& report = reports_[rank];
      if (report.error[0] != 0) fail("rank {}: {}", rank, report.error.data());
      if (report.checkpoint_bytes != reports_[0].checkpoint_bytes) {
        fail("the model's files have {} bytes on rank 0 and {} on rank {}; copy them again",
             reports_[0].checkpoint_bytes, report.checkpoint_bytes, rank);
      }
    }
  }

  void announce() const {
    for (int rank = 0; rank < sizes_.ranks(); ++rank) {
      const LoadReport& report = reports_[rank];
      const auto mebibytes = [](size_t bytes) { return static_cast<double>(bytes) / (1 << 20); };
      log_info("rank {} holds {:.1f} MiB of weights, {:.1f} MiB of them in layers: {}", rank,
               mebibytes(report.weight_bytes), mebibytes(report.layer_bytes),
               describe(report.shard));
    }
  }

  size_t joined_values(const ModelLimits& limits) const {
    const size_t rows = sizes_.tensor > 1 ? std::min(limits.rows, kMaxLogitRows) : 0;
    return rows * config().vocab_size;
  }

  std::span<float> joined_slice(size_t row, int rank) {
    const Slice tokens = reports_[rank].shard.vocabulary;
    return std::span(joined_).subspan(row * config().vocab_size + tokens.first, tokens.count);
  }

  ParallelSizes sizes_;
  /// Rank 0's NUMA node. The threads that call it are not its own, so they are bound only
  /// meanwhile.
  std::optional<cpu_set_t> processors_;
  std::optional<ThreadCluster> local_ranks_;
  std::unique_ptr<Communicator> channel_;
  std::optional<Rank> own_;
  mutable std::optional<SplitAccelerator> device_;
  std::vector<LoadReport> reports_;
  std::vector<int32_t> encoded_;
  std::vector<float> joined_;  ///< Whole rows of logits.
};

}  // namespace

std::unique_ptr<Model> load_parallel_model(const std::filesystem::path& path,
                                           const ModelOptions& options, ThreadPool& pool) {
  // A size that cannot work is refused before a thread is started for each rank.
  if (options.cluster == nullptr) plan_shards(path, options.quantization, options.parallel);
  LoadOrder order{options};
  order.options.cluster = nullptr;
  order.options.identify = false;  // Rank 0 speaks for all.
  order.options.backend.profile = nullptr;
  absolute(path).string().copy(order.path.data(), order.path.size() - 1);
  auto model = std::make_unique<ParallelModel>(options, pool);
  model->load(order, options, pool);
  return model;
}

}  // namespace tokenmill
