#include "base/machine.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <thread>
#include <vector>

#include "base/arena.h"
#include "base/resource_limits.h"
#include "support/temp_dir.h"
#include "support/write_file.h"

namespace tokenmill {
namespace {

class FakeSystem : public testing::Test {
 protected:
  void put(const std::string& name, std::string_view text) { write_file(root_ / name, text); }

  void mount_v2(const std::string& group) {
    put("proc/self/mountinfo",
        "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
    put("proc/self/cgroup", "0::" + group + "\n");
  }

  /// As Docker mounts them: the container's own group is the top of each mount.
  void mount_v1() {
    put("proc/self/mountinfo",
        "40 30 0:31 /docker/a /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
        "41 30 0:32 /docker/a /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
        "42 30 0:33 /docker/a /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
    put("proc/self/cgroup",
        "5:cpuset:/docker/a\n4:cpu,cpuacct:/docker/a/job\n3:memory:/docker/a\n");
  }

  std::optional<size_t> memory_left() const {
    const std::optional<MemoryLevel> level = MemoryGauge(root_.path()).read();
    return level ? std::optional(level->left) : std::nullopt;
  }

  TempDir root_;
};

TEST_F(FakeSystem, NothingIsKnownWithoutProc) {
  EXPECT_EQ(cpu_quota(root_.path()), std::nullopt);
  EXPECT_EQ(memory_left(), std::nullopt);
}

TEST_F(FakeSystem, UnlimitedGroupsLeaveTheSystemsFigures) {
  mount_v2("/");
  put("sys/fs/cgroup/cpu.max", "max 100000\n");
  put("sys/fs/cgroup/memory.max", "max\n");
  put("proc/meminfo", "MemTotal: 9000 kB\nMemFree: 10 kB\nMemAvailable:    5000 kB\n");
  EXPECT_EQ(cpu_quota(root_.path()), std::nullopt);
  EXPECT_EQ(memory_left(), 5000 * 1024);
}

TEST_F(FakeSystem, TheTightestEnclosingQuotaCounts) {
  mount_v2("/pod/container");
  put("sys/fs/cgroup/pod/cpu.max", "200000 100000\n");
  put("sys/fs/cgroup/pod/container/cpu.max", "800000 100000\n");
  put("sys/fs/cgroup/other/cpu.max", "1000 100000\n");
  EXPECT_EQ(cpu_quota(root_.path()), 2.0);
}

TEST_F(FakeSystem, PageCacheCountsAsFree) {
  mount_v2("/pod/container");
  put("proc/meminfo", "MemAvailable: 1000000 kB\n");
  put("sys/fs/cgroup/pod/memory.max", "10000\n");
  put("sys/fs/cgroup/pod/memory.current", "9000\n");
  put("sys/fs/cgroup/pod/memory.stat", "file 7000\nactive_file 2000\ninactive_file 3000\n");
  EXPECT_EQ(memory_left(), 6000);

  put("sys/fs/cgroup/pod/container/memory.high", "1000\n");
  put("sys/fs/cgroup/pod/container/memory.current", "1500\n");
  EXPECT_EQ(memory_left(), 0);
}

TEST_F(FakeSystem, ReadsVersionOne) {
  mount_v1();
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  put("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "75000\n");
  put("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "50000\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "8000\n");
  put("sys/fs/cgroup/memory/memory.usage_in_bytes", "5000\n");
  put("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 1000\n");
  EXPECT_EQ(cpu_quota(root_.path()), 1.5);
  EXPECT_EQ(memory_left(), 4000);
}

TEST_F(FakeSystem, AGaugeFollowsWhicheverHasLeastLeft) {
  mount_v2("/");
  put("sys/fs/cgroup/memory.max", "40960\n");
  put("sys/fs/cgroup/memory.current", "10240\n");
  put("proc/meminfo", "MemTotal:  100 kB\nMemAvailable:  50 kB\n");
  const MemoryGauge gauge(root_.path());
  EXPECT_EQ(gauge.read()->left, 30720);
  EXPECT_EQ(gauge.read()->total, 40960);
  put("proc/meminfo", "MemTotal:  100 kB\nMemAvailable:  20 kB\n");
  EXPECT_EQ(gauge.read()->left, 20480);
  EXPECT_EQ(gauge.read()->total, 102400);
}

TEST(Machine, ReleasedPagesLeaveTheProcessAndTheirNeighboursStay) {
  constexpr size_t kBytes = size_t{32} << 20;
  Arena arena;
  const std::span memory(arena.allocate(kBytes), kBytes);
  std::memset(memory.data(), 1, kBytes);
  const std::span inner = memory.subspan(1, kBytes - 2);
  release_pages(inner);
  std::vector<unsigned char> pages(kBytes / getpagesize());
  ASSERT_EQ(mincore(memory.data(), kBytes, pages.data()), 0);
  EXPECT_EQ(std::ranges::count_if(pages, [](unsigned char page) { return (page & 1) != 0; }), 2);
  EXPECT_EQ(memory.front(), std::byte{1});
  EXPECT_EQ(memory.back(), std::byte{1});
}

TEST(Machine, AffinityLimitsTheThreads) {
  int pinned = 0;
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    pinned = default_thread_count();
  }).join();
  EXPECT_EQ(pinned, 1);
  EXPECT_LE(default_thread_count(), std::thread::hardware_concurrency());
}

TEST(Machine, PeakMemoryCountsTouchedPages) {
  const std::vector<char> touched(64 << 20, 1);
  EXPECT_GE(peak_memory_bytes(), touched.size());
  EXPECT_GT(available_memory_bytes(), 0);
}

}  // namespace
}  // namespace tokenmill
