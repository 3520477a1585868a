#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "engine/pooling/pooling_job.h"

namespace tokenmill {

/// Packs whole inputs into an encoder's steps. Tenants get equal work. A tenant's inputs come in
/// turn from its oldest request and from the one with the least left, so a query need not wait for
/// an index to be built, and no request starves. An input that would fill more than two steps takes
/// one for each layer, between which others run.
class PoolingQueue {
 public:
  struct Pick {
    std::shared_ptr<PoolingJob> job;
    int index;
    int layer = 0;
    /// Null unless the input goes a layer at a time. The same for each of its layers.
    std::shared_ptr<std::vector<float>> residual = nullptr;

    const PoolingInput& input() const { return job->request.inputs[index]; }
  };

  /// In an input of `quadratic_length` tokens, attention costs as much as all else.
  explicit PoolingQueue(int quadratic_length, int layers = 1)
      : quadratic_length_(quadratic_length), layers_(layers) {}

  void add(std::shared_ptr<PoolingJob> job);

  /// At most `rows` tokens, unless it is one input. Forgets the jobs that are over.
  std::vector<Pick> next_step(int rows, int inputs);

  int waiting() const { return waiting_; }

 private:
  struct Entry {
    std::shared_ptr<PoolingJob> job;
    std::vector<int> inputs;  ///< Those that wait, shortest first.
    int64_t tokens = 0;       ///< Of those.
    // For the first of them, once it goes a layer at a time.
    int next_layer = 0;
    std::shared_ptr<std::vector<float>> residual = nullptr;
  };

  struct Tenant {
    std::vector<Entry> entries;  ///< In order of arrival.
    double work = 0;
    bool oldest_is_next = true;
  };

  Tenant* next_tenant();
  static std::vector<Entry>::iterator next_entry(Tenant& tenant);

  Pick take_layer(Tenant& tenant, std::vector<Entry>::iterator entry);
  void charge(Tenant& tenant, int length, double share);
  void remove(Tenant& tenant, std::vector<Entry>::iterator entry, std::vector<int>::iterator input);

  int quadratic_length_;
  int layers_;
  std::map<uint64_t, Tenant> tenants_;
  double clock_ = 0;  ///< The work at which the last input started. An idle tenant saves none up.
  int waiting_ = 0;
};

}  // namespace tokenmill
