#include "backend/cuda/adapter_copies.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace tokenmill::cuda {

static_assert(kFactorPanelRows == LowRank::kPanelRows && kMaxFactorRank == kMaxAdapterRank);

std::list<AdapterCopies::Copy>::iterator AdapterCopies::find(const Adapter& adapter) {
  return std::ranges::find_if(copies_, [&](const Copy& each) {
    return each.original == &adapter && each.digest == adapter.digest;
  });
}

AdapterCopies::Copy AdapterCopies::copy(const Adapter& adapter) const {
  const Gpu& gpu = context_.gpu;
  DeviceArray<uint16_t> weights = gpu.allocate<uint16_t>(adapter.bytes() / sizeof(uint16_t));
  uint16_t* next = weights.get();
  const auto place = [&](const uint16_t* factor, size_t rows, size_t columns) {
    const size_t count = round_up(rows, kFactorPanelRows) * columns;
    gpu.write(next, factor, count * sizeof(uint16_t));
    next += count;
    return next - count;
  };
  std::vector<Factors> terms(2 * matrices_);
  for (int matrix = 0; matrix < matrices_; ++matrix) {
    for (const Adapter::Use use : {Adapter::Use::product, Adapter::Use::lookup}) {
      const LowRank* term = adapter.find(MatrixId{matrix}, use);
      if (term == nullptr) continue;
      terms[place_of(MatrixId{matrix}, use)] = {place(term->a, term->rank, term->inputs),
                                                place(term->b, term->outputs, term->rank),
                                                term->inputs,
                                                term->rank,
                                                term->outputs,
                                                term->scale};
    }
  }
  return {&adapter, adapter.digest, adapter.bytes(), std::move(weights),
          gpu.copy_of(terms.data(), terms.size())};
}

std::vector<const Factors*> AdapterCopies::hold(std::span<const Adapter* const> adapters) {
  size_t held = 0;
  size_t missing_bytes = 0;
  for (const Adapter* adapter : adapters) {
    if (const auto found = find(*adapter); found != copies_.end()) {
      copies_.splice(copies_.begin(), copies_, found);
      ++held;
    } else {
      missing_bytes += adapter->bytes();
    }
  }
  const size_t missing = adapters.size() - held;
  while (missing > 0 && copies_.size() > held &&
         (bytes_ + missing_bytes > kKeptBytes || copies_.size() + missing > kKeptCopies)) {
    context_.queue.finish();
    bytes_ -= copies_.back().bytes;
    copies_.pop_back();
  }
  std::vector<const Factors*> lists;
  lists.reserve(adapters.size());
  for (const Adapter* adapter : adapters) {
    auto found = find(*adapter);
    if (found == copies_.end()) {
      found = copies_.insert(copies_.begin(), copy(*adapter));
      bytes_ += found->bytes;
    }
    lists.push_back(found->terms.get());
  }
  return lists;
}

}  // namespace tokenmill::cuda
