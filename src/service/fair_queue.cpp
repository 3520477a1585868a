#include "service/fair_queue.h"

#include <algorithm>
#include <ctime>
#include <utility>

namespace tokenmill {
namespace {

constexpr std::chrono::milliseconds kCreditCheck(20);

double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

}  // namespace

FairQueue::FairQueue(Options options)
    : options_(std::move(options)),
      tenants_(options_.tenants, {.credit = options_.burst, .credited = steady_now()}) {}

FairQueue::~FairQueue() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  for (std::condition_variable& changed : changed_) changed.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void FairQueue::start() {
  for (size_t size = 0; size < changed_.size(); ++size) {
    for (int i = 0; i < kThreadsPerSize; ++i) threads_.emplace_back([this, size] { work(size); });
  }
}

void FairQueue::post(int tenant, TaskSize size, std::function<void()> task) {
  const auto lane = static_cast<size_t>(size);
  const std::lock_guard lock(mutex_);
  tenants_.at(tenant).lanes[lane].tasks.push_back(std::move(task));
  changed_[lane].notify_one();
}

void FairQueue::refill(Tenant& tenant, Instant now) const {
  const double earned = options_.cores * seconds_between(std::exchange(tenant.credited, now), now);
  tenant.credit = std::min(options_.burst, tenant.credit + earned);
}

FairQueue::Turn FairQueue::next_turn(size_t size) {
  const Instant now = steady_now();
  Turn turn;
  for (int index = 0; index < std::ssize(tenants_); ++index) {
    Tenant& tenant = tenants_[index];
    const Lane& lane = tenant.lanes[size];
    if (lane.tasks.empty() || lane.running == options_.threads_per_tenant) continue;
    refill(tenant, now);
    if (tenant.credit < 0) {
      if (!stopping_ && options_.others_wait(index)) {
        turn.held_back = true;
        continue;
      }
      tenant.credit = 0;  // Time that nobody else wants is free.
    }
    if (turn.tenant < 0 || tenant.credit > tenants_[turn.tenant].credit) turn.tenant = index;
  }
  return turn;
}

void FairQueue::work(size_t size) {
  std::unique_lock lock(mutex_);
  while (true) {
    const Turn turn = next_turn(size);
    if (turn.tenant < 0) {
      if (stopping_) return;
      if (turn.held_back) {
        changed_[size].wait_for(lock, kCreditCheck);
      } else {
        changed_[size].wait(lock);
      }
      continue;
    }
    Tenant& tenant = tenants_[turn.tenant];
    Lane& lane = tenant.lanes[size];
    std::function<void()> task = std::move(lane.tasks.front());
    lane.tasks.pop_front();
    ++lane.running;
    changed_[size].notify_one();  // This thread may have been the one that watched the credits.
    lock.unlock();
    const double start = thread_seconds();
    std::exchange(task, nullptr)();  // What the task holds is freed outside the lock too.
    const double spent = thread_seconds() - start;
    lock.lock();
    --lane.running;
    refill(tenant, steady_now());
    tenant.credit -= spent;
  }
}

}  // namespace tokenmill
