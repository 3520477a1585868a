#include "backend/cuda/kernels/attention_warp.cuh"

// Flash attention. A block streams one KV head's pages through shared memory, for all its warps.
namespace tokenmill::cuda {
namespace {

/// Copies the pages of one step after another. A thread works on one page of each, and looks it up
/// a step early, so that no copy waits for the table.
template <typename Warp>
class PageStream {
 public:
  static constexpr int kStages = Warp::kShape.stages;
  static constexpr int kStepTokens = Warp::kStepPages * kPageTokens;

  __device__ __forceinline__ PageStream(const AttendArgs& args, const TileView& tile,
                                        const Warp& warp, int first_step)
      : cache_(args.cache), warp_(warp), table_(tile.table()), step_(first_step) {
    look_up();
  }

  __device__ __forceinline__ static char* pages_of(int step) {
    return shared_memory() + static_cast<uint32_t>(step) % kStages * kStageBytes;
  }

  __device__ __forceinline__ void fetch_next() {
    if (block_ >= 0) {
      const int first = 16 * (thread_index() % page_threads());
      const char* source =
          cache_.pages + block_ * cache_.block_bytes + blockIdx.x * Warp::kPageBytes + first;
      char* target = pages_of(step_) + own_page() * Warp::kPageBytes + first;
#pragma unroll(kIsWide ? 2 : 16)
      for (int at = 0; at < Warp::kPageBytes; at += 16 * page_threads()) {
        if (first + at < Warp::kPageBytes) copy_16_async(target + at, source + at, true);
      }
    }
    commit_copies();
    ++step_;
    look_up();
  }

 private:
  static constexpr bool kIsWide = Warp::kShape.is_wide;
  static constexpr int kStageBytes = Warp::kShape.stage_bytes;
  static constexpr int kNarrowThreads = Warp::kShape.threads();

  __device__ __forceinline__ static int page_threads() {
    return (kIsWide ? thread_count() : kNarrowThreads) / Warp::kStepPages;
  }

  __device__ __forceinline__ static int own_page() {
    return Warp::kStepPages == 1 ? 0 : thread_index() / page_threads();
  }

  __device__ __forceinline__ void look_up() {
    const int page = step_ * Warp::kStepPages + own_page();
    block_ = warp_.is_wanted(page * kPageTokens) ? table_[page] : -1;
  }

  const CacheView& cache_;
  const Warp& warp_;
  const int32_t* table_;
  int step_;
  int block_ = -1;
};

/// Leaves registers for as many blocks as an H100 has shared memory for, where they suffice.
template <int kDims, bool kFewRows>
constexpr int kResidentBlocks = !kFewRows      ? 1
                                : kDims <= 128 ? 3
                                               : 2;

template <int kDims, PageKind kKind, bool kFewRows>
__global__ void __launch_bounds__(attend_shape({kDims, kKind}, kFewRows).threads(),
                                  kResidentBlocks<kDims, kFewRows>)
    attend(__grid_constant__ Params<AttendArgs> args) {
  using Warp = WarpAttention<kDims, kKind, kFewRows>;
  using Stream = PageStream<Warp>;
  constexpr int kStepTokens = Stream::kStepTokens;
  const TileView tile(args);
  if (tile.slots() == 0) return;
  int begin = tile.first_seen(0);
  int end = tile.last_seen(tile.slots() - 1) + 1;
  if (tile.chunk() >= 0) {
    begin = greatest(begin, tile.chunk() * kChunkTokens);
    end = least(end, (tile.chunk() + 1) * kChunkTokens);
  }
  if (begin >= end) return;
  const int first = begin / kStepTokens;
  Warp warp(args, tile, begin, end);
  Stream stream(args, tile, warp, first);
#pragma unroll 1
  for (int i = 0; i < Stream::kStages - 1; ++i) stream.fetch_next();

#pragma unroll 1
  for (int step = first; step * kStepTokens < end;) {
    const bool is_first = step == first;
    const int stop = least(end, (step * kStepTokens / kChunkTokens + 1) * kChunkTokens);
    warp.begin_chunk();
#pragma unroll 1
    for (; step * kStepTokens < stop; ++step) {
      wait_for_copies<Stream::kStages - 2>();
      __syncthreads();
      stream.fetch_next();
      const bool has_slots = kFewRows || warp.has_slots();
      if (has_slots) warp.score(Stream::pages_of(step), step * kStepTokens);
      if constexpr (Warp::kParts > 1) __syncthreads();
      if (has_slots) warp.accumulate(Stream::pages_of(step), step * kStepTokens);
    }
    if (warp.has_slots()) warp.end_chunk(is_first, stop == end);
  }
}

/// A wide head has one kernel, which takes any number of teams.
template <int kDims, PageKind kKind>
Kernel<AttendArgs> attend_kernel_of(bool few_rows) {
  constexpr AttendShape kMany = attend_shape({kDims, kKind}, false);
  constexpr AttendShape kFew = attend_shape({kDims, kKind}, true);
  static_assert(kMany.shared_bytes() <= kMaxSharedBytes && kFew.shared_bytes() <= kMaxSharedBytes);
  if constexpr (!kMany.is_wide) {
    if (few_rows) return kernel_of<AttendArgs>(attend<kDims, kKind, true>);
  }
  return kernel_of<AttendArgs>(attend<kDims, kKind, false>);
}

template <PageKind kKind>
Kernel<AttendArgs> attend_kernel_of(int dims, bool few_rows) {
  if (dims == 64) return attend_kernel_of<64, kKind>(few_rows);
  if (dims == 128) return attend_kernel_of<128, kKind>(few_rows);
  if (dims == 256) return attend_kernel_of<256, kKind>(few_rows);
  return attend_kernel_of<kWidestHead, kKind>(few_rows);
}

}  // namespace

Kernel<AttendArgs> attend_kernel(PageFormat format, bool few_rows) {
  const auto [dims, kind] = format;
  if (kind == PageKind::halves) return attend_kernel_of<PageKind::halves>(dims, few_rows);
  if (kind == PageKind::bytes) return attend_kernel_of<PageKind::bytes>(dims, few_rows);
  return dims == kLatentPartDims ? attend_kernel_of<kLatentPartDims, PageKind::latent>(few_rows)
                                 : attend_kernel_of<kWidestLatent, PageKind::latent>(few_rows);
}

}  // namespace tokenmill::cuda
