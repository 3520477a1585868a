#include "fibers.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <string_view>
#include <vector>

// swapcontext() makes a system call, and would take most of the time.
extern "C" void tokenmill_switch_stack(void** save, void* resume);
asm(R"(
  .pushsection .text
  .globl tokenmill_switch_stack
  .hidden tokenmill_switch_stack
tokenmill_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace tokenmill::emulator {

Place place;

namespace {

constexpr int kLanes = 32;
constexpr int kMostThreads = 1024;
constexpr size_t kSharedCapacity = 128 << 10;
/// No multiple of a page, or the tops of all stacks would share a few cache lines.
constexpr size_t kStackBytes = (32 << 10) + 320;

using Perform = void (*)(void* const*);

struct Copy {
  void* target;
  const void* source;  ///< Null for zeros.
  size_t bytes;
  size_t group;
};

struct Fiber {
  enum class State : uint8_t { at_meeting, at_barrier, done };

  void* stack;
  unsigned index;
  State state;
  int barrier_line;
  Perform perform;
  std::vector<Copy> copies;
  size_t groups;
};

/// Followed by a page that cannot be touched.
char* map_guarded(size_t bytes) {
  auto* memory = static_cast<char*>(
      mmap(nullptr, bytes + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (memory == MAP_FAILED || mprotect(memory + bytes, 4096, PROT_NONE) != 0) fault("no memory");
  return memory;
}

struct Block {
  char* stacks = map_guarded(kMostThreads * kStackBytes);
  char* shared_end = map_guarded(kSharedCapacity) + kSharedCapacity;
  std::array<Fiber, kMostThreads> fibers{};
  std::array<void*, kLanes> operands{};
  std::minstd_rand random;
  const EmulatedKernel* kernel = nullptr;
  const void* args = nullptr;
  void* scheduler = nullptr;

  // In a turn, each lane of one warp runs until it must wait, and hands on to the next.
  Fiber* warp = nullptr;
  Fiber* running = nullptr;
  unsigned stride = 1;
  int lanes_left = 0;
};

Block block;

void resume(Fiber& fiber, void** save) {
  block.running = &fiber;
  place.thread.x = fiber.index;
  tokenmill_switch_stack(save, fiber.stack);
}

void suspend(Fiber::State state) {
  Fiber& fiber = *block.running;
  fiber.state = state;
  if (--block.lanes_left == 0) return tokenmill_switch_stack(&fiber.stack, block.scheduler);
  resume(block.warp[(fiber.index + block.stride) % kLanes], &fiber.stack);
}

void fiber_main() {
  block.kernel->call(block.kernel->function, block.args);
  if (!block.running->copies.empty()) fault("a thread ended with a copy under way");
  suspend(Fiber::State::done);
}

bool wait_alike(const Fiber& a, const Fiber& b) {
  if (a.state != b.state) return false;
  if (a.state == Fiber::State::at_meeting) return a.perform == b.perform;
  return a.state == Fiber::State::done || a.barrier_line == b.barrier_line;
}

/// Until a barrier or the end.
void run_warp(Fiber* warp) {
  block.warp = warp;
  while (true) {
    const auto order = static_cast<unsigned>(block.random());
    block.stride = order / kLanes % kLanes | 1;
    block.lanes_left = kLanes;
    resume(warp[order % kLanes], &block.scheduler);
    for (int lane = 1; lane < kLanes; ++lane) {
      if (!wait_alike(warp[0], warp[lane])) fault("the lanes of a warp wait for different things");
    }
    if (warp->state != Fiber::State::at_meeting) return;
    warp->perform(block.operands.data());
  }
}

void run_block(unsigned threads) {
  std::fill(place.shared, block.shared_end, '\xff');
  for (unsigned i = 0; i < threads; ++i) {
    // Six registers, where to return to, and the place of that function's own return address.
    void** stack = reinterpret_cast<void**>(block.stacks + (i + 1) * kStackBytes) - 8;
    stack[6] = reinterpret_cast<void*>(fiber_main);
    stack[7] = nullptr;
    block.fibers[i].stack = static_cast<void*>(stack);
    block.fibers[i].index = i;
    block.fibers[i].groups = 0;
  }
  std::array<unsigned, kMostThreads / kLanes> warps;
  const auto end = warps.begin() + threads / kLanes;
  std::iota(warps.begin(), end, 0);
  do {
    std::shuffle(warps.begin(), end, block.random);
    std::for_each(warps.begin(), end,
                  [](unsigned warp) { run_warp(&block.fibers[warp * kLanes]); });
    for (unsigned first = kLanes; first < threads; first += kLanes) {
      if (!wait_alike(block.fibers[0], block.fibers[first])) fault("a warp missed a barrier");
    }
  } while (block.fibers[0].state != Fiber::State::done);
}

bool is_skipped(std::string_view file, int line) {
  static const char* const kSkipped = std::getenv("TOKENMILL_SKIP_BARRIER");
  if (kSkipped == nullptr) return false;
  const std::string_view site = kSkipped;
  const size_t colon = site.find(':');
  return std::strtol(kSkipped + colon + 1, nullptr, 10) == line &&
         file.ends_with(site.substr(0, colon));
}

}  // namespace

void fault(const char* what) {
  std::fprintf(stderr, "emulated GPU: %s\n", what);
  std::abort();
}

void run_grid(const EmulatedKernel& kernel, const void* args, dim3 grid, dim3 block_size,
              size_t shared_bytes) {
  if (block_size.x % kLanes != 0) fault("a block has a partial warp");
  block.kernel = &kernel;
  block.args = args;
  place = {dim3(0, 0, 0), dim3(), block_size, grid,
           block.shared_end - (shared_bytes + 15) / 16 * 16};
  std::vector<unsigned> order(size_t{1} * grid.x * grid.y * grid.z);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), block.random);
  for (const unsigned index : order) {
    place.block = dim3(index % grid.x, index / grid.x % grid.y, index / grid.x / grid.y);
    run_block(block_size.x);
  }
}

void barrier(bool whole_block, const char* file, int line) {
  if (is_skipped(file, line)) return;
  if (!whole_block) return meet([](void* const*) {}, nullptr);
  block.running->barrier_line = line;
  suspend(Fiber::State::at_barrier);
}

void meet(Perform perform, void* operands) {
  block.running->perform = perform;
  block.operands[block.running->index % kLanes] = operands;
  suspend(Fiber::State::at_meeting);
}

void start_copy(void* target, const void* source, size_t bytes, bool wanted) {
  const auto* first = static_cast<const char*>(target);
  if (first < place.shared || first + bytes > block.shared_end) fault("a copy left shared memory");
  if (((reinterpret_cast<uintptr_t>(target) | reinterpret_cast<uintptr_t>(source)) & (bytes - 1)) !=
      0) {
    fault("a copy is not aligned");
  }
  std::memset(target, 0xff, bytes);
  block.running->copies.push_back(
      {target, wanted ? source : nullptr, bytes, block.running->groups});
}

void commit_copies() {
  ++block.running->groups;
}

void wait_for_copies(size_t latest) {
  std::vector<Copy>& copies = block.running->copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group + latest < block.running->groups; ++copy) {
    if (copy->source == nullptr) {
      std::memset(copy->target, 0, copy->bytes);
    } else {
      std::memcpy(copy->target, copy->source, copy->bytes);
    }
  }
  copies.erase(copies.begin(), copy);
}

}  // namespace tokenmill::emulator
