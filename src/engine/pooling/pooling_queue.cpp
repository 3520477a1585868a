#include "engine/pooling/pooling_queue.h"

#include <algorithm>
#include <numeric>

namespace tokenmill {
namespace {

auto input_length_in(const PoolingJob& job) {
  return [&job](int index) { return static_cast<int>(job.request.inputs[index].tokens.size()); };
}

}  // namespace

void PoolingQueue::add(std::shared_ptr<PoolingJob> job) {
  const auto length = input_length_in(*job);
  Tenant& tenant = tenants_[job->request.tenant];
  std::vector<int> inputs(job->request.inputs.size());
  std::iota(inputs.begin(), inputs.end(), 0);
  std::ranges::sort(inputs, {}, length);
  int64_t tokens = 0;
  for (const int index : inputs) tokens += length(index);
  waiting_ += static_cast<int>(inputs.size());
  tenant.work = std::max(tenant.work, clock_);
  tenant.entries.push_back({std::move(job), std::move(inputs), tokens});
}

PoolingQueue::Tenant* PoolingQueue::next_tenant() {
  Tenant* next = nullptr;
  for (auto& [number, tenant] : tenants_) {
    if (!tenant.entries.empty() && (next == nullptr || tenant.work < next->work)) next = &tenant;
  }
  return next;
}

std::vector<PoolingQueue::Entry>::iterator PoolingQueue::next_entry(Tenant& tenant) {
  return std::ranges::min_element(tenant.entries, {}, [&](const Entry& entry) {
    return std::pair(entry.job->request.priority, tenant.oldest_is_next ? 0 : entry.tokens);
  });
}

std::vector<PoolingQueue::Pick> PoolingQueue::next_step(int rows, int inputs) {
  for (auto& [number, tenant] : tenants_) {
    std::erase_if(tenant.entries, [this](const Entry& entry) {
      const bool is_over = entry.job->is_over();
      if (is_over) waiting_ -= static_cast<int>(entry.inputs.size());
      return is_over;
    });
  }
  std::vector<Pick> picks;
  for (Tenant* tenant = next_tenant(); tenant != nullptr && std::ssize(picks) < inputs;
       tenant = next_tenant()) {
    const auto entry = next_entry(*tenant);
    const auto length_of = input_length_in(*entry->job);
    // The longest that fits, which leaves the short ones to fill steps up.
    auto chosen = std::ranges::upper_bound(entry->inputs, rows, {}, length_of);
    if (chosen != entry->inputs.begin()) {
      --chosen;
    } else if (!picks.empty()) {
      break;
    }
    const int length = length_of(*chosen);
    if (length - rows > rows) return {take_layer(*tenant, entry)};
    picks.push_back({entry->job, *chosen});
    rows -= length;
    charge(*tenant, length, 1);
    remove(*tenant, entry, chosen);
  }
  return picks;
}

PoolingQueue::Pick PoolingQueue::take_layer(Tenant& tenant, std::vector<Entry>::iterator entry) {
  // One at a time for each tenant, which bounds the residuals that are kept.
  const auto begun =
      std::ranges::find_if(tenant.entries, [](const Entry& each) { return each.next_layer > 0; });
  if (begun != tenant.entries.end()) {
    entry = begun;
  } else {
    entry->residual = std::make_shared<std::vector<float>>();
  }
  Pick pick{entry->job, entry->inputs.front(), entry->next_layer++, entry->residual};
  charge(tenant, static_cast<int>(pick.input().tokens.size()), 1.0 / layers_);
  if (entry->next_layer == layers_) {
    entry->next_layer = 0;
    entry->residual = nullptr;
    remove(tenant, entry, entry->inputs.begin());
  }
  return pick;
}

void PoolingQueue::charge(Tenant& tenant, int length, double share) {
  clock_ = tenant.work;
  tenant.work += share * length * (1 + static_cast<double>(length) / quadratic_length_);
  tenant.oldest_is_next = !tenant.oldest_is_next;
}

void PoolingQueue::remove(Tenant& tenant, std::vector<Entry>::iterator entry,
                          std::vector<int>::iterator input) {
  --waiting_;
  entry->tokens -= input_length_in(*entry->job)(*input);
  entry->inputs.erase(input);
  if (entry->inputs.empty()) tenant.entries.erase(entry);
}

}  // namespace tokenmill
