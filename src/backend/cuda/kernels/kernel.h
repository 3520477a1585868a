#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define HOST_AND_DEVICE __host__ __device__ __forceinline__
#else
#define HOST_AND_DEVICE inline
#endif

// Recorded launches are compared byte for byte, so their arguments may have no padding.
#define BEGIN_ARGUMENTS _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic error \"-Wpadded\"")
#define END_ARGUMENTS _Pragma("GCC diagnostic pop")

namespace tokenmill::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kMaxThreads = 1024;
inline constexpr float kLog2E = 1.44269504F;

/// What a block may use on every GPU from sm_80 to sm_90.
inline constexpr int kMaxSharedBytes = 99 * 1024;

/// The shared memory that a reduction over a block takes, at the start of the block's.
inline constexpr int kReductionBytes = 8 * kMaxThreads / kWarp;

/// A kernel that takes one structure.
template <typename Args>
struct Kernel {
  const void* entry;
};

/// A row of the step's batch.
struct RowInfo {
  int32_t token;
  int32_t position;
  int32_t horizon;       ///< The last position that it may see in a layer that looks ahead.
  int32_t table;         ///< Where its sequence's first block table starts.
  int32_t table_length;  ///< From there to the next group's.
};

}  // namespace tokenmill::cuda
