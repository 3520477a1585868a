#pragma once

#include <list>
#include <span>
#include <vector>

#include "backend/adapter.h"
#include "backend/cuda/context.h"
#include "backend/cuda/kernels/low_rank.h"

namespace tokenmill::cuda {

/// The adapters that were used last, on the GPU. Nothing tells it that an adapter is unloaded, so
/// it knows one by its digest as well as its address, and follows only the addresses it is handed.
class AdapterCopies {
 public:
  /// Past either limit, a new copy takes the place of those that are not in use.
  static constexpr size_t kKeptBytes = size_t{1} << 30;
  static constexpr size_t kKeptCopies = 64;

  AdapterCopies(Context& context, int matrices) : context_(context), matrices_(matrices) {}

  /// Where a term is in a copy's list.
  static int32_t place_of(MatrixId matrix, Adapter::Use use) {
    return 2 * static_cast<int32_t>(matrix) + static_cast<int32_t>(use);
  }

  /// Each adapter's list of terms, valid until the next call. No adapter may come twice.
  std::vector<const Factors*> hold(std::span<const Adapter* const> adapters);

 private:
  struct Copy {
    const Adapter* original;
    decltype(Adapter::digest) digest;
    size_t bytes;
    DeviceArray<uint16_t> weights;
    DeviceArray<Factors> terms;
  };

  std::list<Copy>::iterator find(const Adapter& adapter);
  Copy copy(const Adapter& adapter) const;

  Context& context_;
  int matrices_;
  std::list<Copy> copies_;  ///< The most recently used first.
  size_t bytes_ = 0;
};

}  // namespace tokenmill::cuda
