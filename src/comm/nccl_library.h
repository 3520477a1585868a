#pragma once

#include <array>
#include <cstddef>

namespace tokenmill {

/// The part of NCCL 2's binary interface that is used.
struct Nccl {
  using UniqueId = std::array<char, 128>;
  static constexpr int kFloat32 = 7;

  int (*get_unique_id)(UniqueId*);
  int (*init_rank)(void** group, int ranks, UniqueId, int rank);
  int (*all_gather)(const void* own, void* all, size_t count, int type, void* group, void* stream);
  int (*abort)(void* group);
  const char* (*error_string)(int code);
};

/// Fails, with a remedy, if it is not installed.
Nccl open_nccl();

}  // namespace tokenmill
