#pragma once

#include <array>
#include <cstdint>

#include "model/load.h"

// What rank 0 and the others tell each other on a model's channel. They run one build, so these
// travel as they lie in memory.
namespace tokenmill {

/// The first message. Answered with a LoadReport.
struct LoadOrder {
  ModelOptions options;  ///< Without its pointers.
  std::array<char, 4096> path{};
};

struct LoadReport {
  std::array<char, 1024> error{};  ///< Empty if the shard is loaded.
  Shard shard;
  size_t checkpoint_bytes = 0;  ///< Tells if the hosts have different files.
  size_t weight_bytes = 0;
  size_t layer_bytes = 0;
  size_t paged_bytes = 0;
  size_t kv_block_bytes = 0;
  int state_blocks = 0;
};

/// Each later message.
struct Order {
  enum class Kind : uint8_t {
    measure_free,       ///< Answered with a size_t.
    measure_workspace,  ///< For `limits`; answered with a size_t.
    measure_host,       ///< Answered with an optional MemoryLevel.
    release,            ///< `count` BlockRanges follow.
    reserve,            ///< With `limits` and `count` state blocks. Each slice's width follows.
    locate_blocks,      ///< Answered with a span, which only a rank of this process can use.
    synchronize,        ///< Answered with a bool, once the orders before it are carried out.
    forward,            ///< A batch follows, encoded in `count` values.
    logits,             ///< Of rows [first, first + count). Only for the first stage.
    queue_logits,       ///< The same, for the devices to put together.
    close,
  };

  Kind kind = Kind::close;
  ModelLimits limits{};
  int first = 0;
  int count = 0;
};

}  // namespace tokenmill
