#include "engine/memory_governor.h"

#include <algorithm>
#include <exception>
#include <limits>
#include <thread>

#include "base/log.h"

namespace tokenmill {
namespace {

constexpr int kUnlimitedBlocks = std::numeric_limits<int>::max();

}  // namespace

size_t MemoryGovernor::margin(size_t total_bytes) {
  return std::clamp(total_bytes / 16, size_t{32} << 20, size_t{2} << 30);
}

MemoryGovernor::MemoryGovernor(const EngineOptions& options, Model& model, CacheManager& cache,
                               Model* draft_model, CacheManager* draft_cache)
    : times_(options.memory_times) {
  if (options.kv_cache_bytes || !model.host_memory()) return;
  pools_.push_back({&model, &cache});
  if (draft_cache != nullptr) pools_.push_back({draft_model, draft_cache});
  released_.reserve(cache.pool().capacity() / 2 + 1);
}

void MemoryGovernor::before_step() {
  idle_since_.reset();
  if (const Instant now = steady_now(); !pools_.empty() && now >= next_reading_) {
    next_reading_ = now + times_.busy_interval;
    measure();
  }
  touched_before_step_ = resident_bytes();
}

bool MemoryGovernor::wait_for_memory(const std::function<bool()>& give_up) {
  // The planned blocks count as resident, but have no memory yet.
  const size_t wanted = resident_bytes();
  const auto fits = [&] { return wanted <= bytes_leaving(margin(level_.total) / 4); };
  if (wanted <= touched_before_step_ || fits()) return true;
  next_reading_ = {};
  touched_at_reading_ = touched_before_step_;
  try {
    for (const auto deadline = steady_now() + times_.patience;;) {
      level_ = pools_[0].model->host_memory().value_or(level_);
      if (fits()) return true;
      if (steady_now() >= deadline || give_up()) return false;
      std::this_thread::sleep_for(times_.busy_interval);
    }
  } catch (const std::exception& error) {
    stop(error.what());
    return true;
  }
}

std::optional<Instant> MemoryGovernor::while_idle() {
  const Instant now = steady_now();
  if (!idle_since_) {
    idle_since_ = now;
  } else if (now - *idle_since_ >= times_.idle_release) {
    shrink_to(0);
  } else if (resident_bytes() > 0) {
    measure();
  }
  return resident_bytes() > 0 ? std::optional(now + times_.idle_interval) : std::nullopt;
}

void MemoryGovernor::measure() {
  try {
    level_ = pools_[0].model->host_memory().value_or(level_);
  } catch (const std::exception& error) {
    return stop(error.what());
  }
  touched_at_reading_ = resident_bytes();
  const size_t reserve = margin(level_.total);
  const int with_cache = blocks_leaving(reserve);
  for (const Pool& pool : pools_) pool.cache->pool().limit(with_cache, blocks_leaving(reserve / 2));
  shrink_to(with_cache);

  // Once for each shortage.
  if (level_.left < reserve / 2 && !is_short_) {
    log_warning("only {} MiB of memory is left, so requests may queue or be preempted",
                level_.left >> 20);
  }
  is_short_ = level_.left < (is_short_ ? reserve : reserve / 2);
}

size_t MemoryGovernor::resident_bytes() const {
  size_t bytes = 0;
  for (const Pool& pool : pools_) {
    bytes += pool.cache->pool().resident() * pool.model->kv_block_bytes();
  }
  return bytes;
}

size_t MemoryGovernor::bytes_leaving(size_t free_bytes) const {
  const size_t ours = touched_at_reading_ + level_.left;
  return ours - std::min(ours, free_bytes);
}

int MemoryGovernor::blocks_leaving(size_t free_bytes) const {
  size_t block_bytes = 0;
  for (const Pool& pool : pools_) block_bytes += pool.model->kv_block_bytes();
  const size_t blocks = bytes_leaving(free_bytes) / std::max<size_t>(block_bytes, 1);
  return static_cast<int>(std::min<size_t>(blocks, kUnlimitedBlocks));
}

void MemoryGovernor::shrink_to(int blocks) {
  try {
    for (const Pool& pool : pools_) {
      pool.cache->pool().shrink(blocks, released_);
      if (!released_.empty()) pool.model->release_blocks(released_);
    }
  } catch (const std::exception& error) {
    stop(error.what());
  }
}

/// For a model whose ranks have failed. Its steps fail too, and tell the requests why.
void MemoryGovernor::stop(const char* reason) {
  log_warning("the KV cache no longer follows the free memory: {}", reason);
  for (const Pool& pool : pools_) pool.cache->pool().limit(kUnlimitedBlocks, kUnlimitedBlocks);
  pools_.clear();
}

}  // namespace tokenmill
