#pragma once

#include <cstring>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "backend/collectives.h"
#include "backend/cuda/gpu.h"
#include "backend/cuda/kernels/rows.h"
#include "backend/cuda/op_timer.h"

namespace tokenmill::cuda {

/// Launches are made for this many rows, so that steps of about one size repeat each other.
int padded_rows(int rows);

struct Launch {
  int x;
  int y;
  int z;
  int threads;
  int shared_bytes = 0;
};

/// Notes down kernels and products, and starts them together. What it has started before, byte for
/// byte, it replays as a graph; so whatever varies from step to step must lie in the GPU's memory.
class CommandQueue {
 public:
  CommandQueue(const Gpu& gpu, const BackendOptions& options);

  template <typename Args>
  void launch(Kernel<Args> kernel, const Launch& shape, const Args& args) {
    push({kernel.entry, nullptr, shape, sizeof args}, &args);
  }

  /// For a library's kernels. `function` launches them, also while a graph is being recorded.
  template <typename Args>
  void call(void (*function)(const Args&, cudaStream_t), const Args& args) {
    push({reinterpret_cast<const void*>(function), invoke<Args>, {}, sizeof args}, &args);
  }

  /// RankLink::gather(), through the link that was set.
  void gather(const float* own, size_t count, float* all);

  /// Null ends the last link's graphs.
  void set_link(RankLink* link);

  /// The arguments of the last command, if it is that kernel and has not started.
  template <typename Args>
  std::optional<Args> last(Kernel<Args> kernel) const {
    if (!last_ || header_at(*last_).kernel != kernel.entry) return std::nullopt;
    Args args;
    std::memcpy(&args, &words_[*last_ + kHeaderWords], sizeof args);
    return args;
  }

  void drop_last();

  /// Where commands will find `value`, until the next submission. A full table causes one.
  const int32_t* count(int value);

  /// Once a step. Only those in which every row gives logits recur often enough for a graph.
  void set_decoding(bool decoding) {
    decoding_ = decoding;
    has_agreed_ = false;
  }

  /// Names the following commands in a profile.
  void begin_op(std::string_view name, double bytes = 0, double float_ops = 0);

  void submit();

  /// Submits, and waits.
  void finish();

 private:
  struct Header {
    const void* kernel;  ///< Or what `invoke` calls.
    void (*invoke)(const void* function, const void* args, cudaStream_t stream);
    Launch shape;
    int argument_bytes;
  };

  using Words = std::vector<uint64_t>;
  using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

  struct Seen {
    uint64_t agreement = 0;  ///< The number of the one at which it first ran.
    Graph graph;             ///< Null until it runs again.
  };

  static constexpr size_t kHeaderWords = sizeof(Header) / sizeof(uint64_t);

  template <typename Args>
  static void invoke(const void* function, const void* bytes, cudaStream_t stream) {
    Args args;
    std::memcpy(static_cast<void*>(&args), bytes, sizeof args);
    reinterpret_cast<void (*)(const Args&, cudaStream_t)>(const_cast<void*>(function))(args,
                                                                                       stream);
  }

  Header header_at(size_t word) const;
  void push(const Header& header, const void* args);
  void start(const Header& header, void* args, cudaStream_t stream);
  void start_all(cudaStream_t stream);
  bool may_replay();
  void replay(cudaStream_t stream);
  Graph capture(cudaStream_t stream);
  void clear();

  const Gpu& gpu_;
  bool uses_graphs_;
  bool decoding_ = false;
  std::optional<OpTimer> timer_;
  Words words_;  ///< Each command's header, and then its arguments.
  int commands_ = 0;
  std::optional<size_t> last_;
  DeviceArray<int32_t> device_counts_;
  CountsArgs counts_{};
  int used_counts_ = 0;
  std::set<const void*> roomy_kernels_;  ///< Allowed more than the default of shared memory.
  std::map<Words, Seen> graphs_;
  RankLink* link_ = nullptr;
  uint64_t gathers_ = 0;     ///< Among the commands.
  bool has_agreed_ = false;  ///< In this step.
  uint64_t agreements_ = 0;
};

}  // namespace tokenmill::cuda
